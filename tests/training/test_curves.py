import resource
from contextlib import closing

import pytest

from gela_training.runs.logs import CurveWriter, read_curves


def test_points_are_on_disk_at_once_and_a_resume_hides_those_after_its_checkpoint(tmp_path):
    with closing(CurveWriter(tmp_path, 0)) as killed:
        for step in (1, 2, 3):
            killed.add("rl", step, {"loss": 1})
        assert read_curves(tmp_path) == {"rl/loss": [(1, 1), (2, 1), (3, 1)]}
    with closing(CurveWriter(tmp_path, 1)) as resumed:
        resumed.add("rl", 2, {"loss": 5})
    assert read_curves(tmp_path) == {"rl/loss": [(1, 1), (2, 5)]}


@pytest.mark.filterwarnings("error")  # pytest reports a thread's traceback as a warning
def test_a_point_that_only_half_fits_is_an_error_and_spoils_no_later_one(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with closing(CurveWriter(tmp_path, 0)) as curves:
        (file,) = tmp_path.iterdir()
        resource.setrlimit(resource.RLIMIT_FSIZE, (file.stat().st_size + 20, limits[1]))
        try:
            with pytest.raises(OSError, match="too large"):
                curves.add("rl", 1, {"loss": 1})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        curves.add("rl", 2, {"loss": 2})
    assert read_curves(tmp_path) == {"rl/loss": [(1, 1), (2, 2)]}
