import os
import signal
import subprocess
import sys

from gela_training.distributed.ray_processes import parent_for_ray, private_folder


def test_a_killed_owners_folder_goes_when_the_next_is_made_and_no_other_does(tmp_path):
    script = "import os, sys; from gela_training.distributed.ray_processes import private_folder\n"
    script += "with private_folder(sys.argv[1]): os.kill(os.getpid(), 9)"
    (mine := tmp_path / "mine").mkdir()
    (mine / "lock").touch()
    (link := tmp_path / "gela-tmp-link").symlink_to(mine)
    (being_made := tmp_path / "gela-tmp-new").mkdir()
    with private_folder(str(tmp_path)) as in_use:
        assert subprocess.run([sys.executable, "-c", script, tmp_path], timeout=120).returncode == -signal.SIGKILL
        (remains := tmp_path / "gela-tmp-old").mkdir()
        os.utime(remains, (0, 0))
        assert len(list(tmp_path.iterdir())) == 6
        with private_folder(str(tmp_path)) as latest:
            assert set(tmp_path.iterdir()) == {mine, link, being_made, in_use, latest}
    assert set(tmp_path.iterdir()) == {mine, link, being_made}


def test_ray_is_not_put_where_its_sockets_names_would_be_too_long(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", "/var/tmp")
    assert parent_for_ray() == "/var/tmp"
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path / ("x" * 30)))
    assert parent_for_ray() == "/tmp"
