import pytest
from tests.seeded_faults import FAULTS, ROOT


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_quotes_the_source_once_and_names_its_tests(name):
    source, sound, _, tests = FAULTS[name]
    assert (ROOT / source).read_text().count(sound) == 1
    assert (ROOT / "tests" / tests).is_file()
