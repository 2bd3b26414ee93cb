"""Training while its parts are killed, or its disk fills."""

import hashlib
import json
import random
import subprocess
import time
from contextlib import ExitStack, suppress

import psutil
import pytest
from tests.city import scene_folder
from tests.processes import GELA, SOAK, named, others, running, wait_for
from tests.service.hosts import run

from gela_agent.checkpoint import Checkpoint, read_notes
from gela_training.data.store import TrajectoryStore
from gela_training.runs.run import Run

pytestmark = [pytest.mark.slow, pytest.mark.isolated]

PARTS = {"actor": "ray::CollectorActor", "simulator": " sim --scene ", "policy server": "ray::ServerActor"}
ROUND = 4  # episodes
ENDLESS = [
    *("cities-demo", "--split", "short_val_unseen", "--max-steps", "20", "--flight.scenes", "201"),
    *("--eyes.rgb-size", "16", "--eyes.depth-size", "16", "--imitation.steps", "2", "--save-every-s", "0"),
    *("--dagger.steps", "4000", "--dagger.steps-per-round", "4", "--dagger.teacher-episodes", str(ROUND)),
    *(
        "--dagger.episodes-per-round",
        str(ROUND),
        "--validation.split",
        "short_val_unseen",
        "--validation.episodes",
        "2",
    ),
]


def _is_whole(index):
    return not json.loads(index.read_bytes())["lacking"]


class Ledger:
    """What a run has finished. None of it may ever go, or change."""

    def __init__(self, folder):
        self.run, self.updates, self.best, self.rounds = Run(folder), 0, 0, {}

    def check(self):
        """Returns the number of updates saved."""
        updates = sum(Checkpoint.read(self.run.last).notes["steps"].values()) if self.run.last.exists() else 0
        best = Checkpoint.read(self.run.best).notes["step"] if self.run.best.exists() else 0
        finished = (index.with_suffix(".msgpack") for index in self.run.store.glob("*.json") if _is_whole(index))
        rounds = {path.name: hashlib.sha256(path.read_bytes()).digest() for path in finished}
        assert (updates >= self.updates, best >= self.best, rounds.items() >= self.rounds.items()) == (True,) * 3
        self.updates, self.best, self.rounds = updates, best, rounds
        return updates

    def wait_for_a_round(self, job):
        goal = self.check() + 5
        wait_for(lambda: job.poll() is not None or (self.run.last.exists() and self._saved() >= goal))
        assert job.poll() is None

    def _saved(self):
        return sum(read_notes(self.run.last)["steps"].values())


@pytest.mark.soak
def test_a_run_goes_on_or_resumes_whatever_is_killed(tmp_path):
    rng, ledger = random.Random(0), Ledger(tmp_path / "run")
    victims = rng.sample([*PARTS, "driver"] * (20 if SOAK else 1), 80 if SOAK else 4)
    command = [*GELA, "train", *ENDLESS, "--simulator", scene_folder(tmp_path / "scenes", [201]), "--envs", "2"]
    command += ["--policy-server", "--out", ledger.run.folder]
    with ExitStack() as jobs:
        job = jobs.enter_context(running(*command))
        ledger.wait_for_a_round(job)
        for victim in victims:
            if rng.random() < 0.7:  # or else it may be caught while it recovers
                ledger.wait_for_a_round(job)
            time.sleep(rng.uniform(0, 3 if SOAK else 1))
            assert job.poll() is None
            if victim == "driver":
                job.kill()
                wait_for(lambda: not others(), 60)
                ledger.check()
                job = jobs.enter_context(running(*command, "--resume"))
            else:
                with suppress(psutil.NoSuchProcess):
                    rng.choice(wait_for(lambda: named(PARTS[victim]))).kill()  # noqa: B023 (called at once)
        ledger.wait_for_a_round(job)
        job.terminate()
        assert job.wait(120) == 130
    wait_for(lambda: not others(), 60)
    ledger.check()
    store = TrajectoryStore(ledger.run.store)
    assert len(store) + store.lacking(store.rounds - 1) == ROUND * store.rounds
    assert not any(each.fault for each in store)
    print(f"{len(victims)} kills; {ledger.updates} updates and {store.rounds} whole rounds kept; no process left.")


def test_a_full_disk_ends_a_run_with_a_message_and_it_resumes(tmp_path):
    run("mount", "-t", "tmpfs", "-o", "size=200m", "none", tmp_path)
    ledger = Ledger(tmp_path / "run")
    command = [*GELA, "train", *ENDLESS, "--dagger.steps", "400", "--envs", "0", "--out", ledger.run.folder]
    with running(*command, stderr=subprocess.PIPE) as job:
        ledger.wait_for_a_round(job)
        with suppress(OSError), (tmp_path / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(1 << 16))
        errors = job.communicate(timeout=120)[1]
    assert (job.returncode, f"Cannot write {ledger.run.folder}/" in errors, "Traceback" in errors) == (
        1,
        True,
        False,
    ), errors
    saved = ledger.check()
    (tmp_path / "ballast").unlink()
    run(*command, "--resume", "--stop-after", saved + 5)
    assert ledger.check() == saved + 5
    assert not list(ledger.run.folder.rglob("*.partial"))
