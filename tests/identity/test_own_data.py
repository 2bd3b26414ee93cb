"""What a user's task or policy reads counts too, though nothing lists it."""

import shutil

import pytest

from gela_training.data.store import TrajectoryStore
from gela_training.runs.run import Run

PARTS = """
from dataclasses import dataclass
from pathlib import Path
import numpy as np
import torch
from gymnasium import spaces
from gela_agent import Decisions, Policy
from gela_envs import Ending, Task, World

class Doors(World):
    def __init__(self, door, agents):
        self.door, self.episode_ids, self.chosen = door, ["a", "b"], np.zeros(agents, int)
        self.action_space = spaces.Discrete(2)
        box = spaces.Box(0, 1, (2,), np.int64)
        self.observation_space = spaces.Dict(instruction=box, action_mask=box)

    def start(self, slots, episodes, seeds):
        pass

    def step(self, slots, actions):
        self.chosen[slots] = actions
        return np.zeros(len(slots)), np.full(len(slots), Ending.STOPPED)

    def observe(self, slots):
        return dict.fromkeys(self.observation_space, np.ones((len(slots), 2), np.int64))

    def teach(self, slots):
        return np.full(len(slots), self.door)

    def score(self, slots):
        return {"sr": 1.0 * (self.chosen[slots] == self.door)}

class Choice(Task):
    def open(self, options, agents, rank):
        return Doors(int(Path(options.data, "door.txt").read_text()), agents)

@dataclass(frozen=True)
class Settings:
    prior: str = ""

class Biased(Policy):
    Config = Settings

    def __init__(self, interface, config):
        super().__init__(interface, config)
        self.logits = torch.nn.Parameter(torch.zeros(2))
        self.prior = 99 * torch.eye(2)[int(Path(config.prior).read_text())] if config.prior else 0

    def step(self, observation, memories):
        return Decisions((self.logits + self.prior).expand(len(memories), 2)), memories
"""


@pytest.fixture
def trained(gela, modules, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    modules(my_parts=PARTS)
    for door in "01":
        (tmp_path / door).mkdir()
        (tmp_path / door / "door.txt").write_text(door)
    command = ["train", "houses-demo", "--task", "my_parts:Choice", "--policy", "my_parts:Biased", "--envs", 0]
    command += ["--imitation.steps", 1, "--dagger.steps", 1, "--validation.metrics", "sr"]
    return lambda *flags: gela(*command, *flags)[::2]


def test_a_run_and_a_sweep_go_on_only_with_a_copy_of_their_data(trained):
    assert trained("--data", 0, "--out", "run", "--stop-after", 1)[0] == 0
    assert trained("--data", 0, "--out", "sweep", "--seeds", 0)[0] == 0
    shutil.copytree("0", "copy")
    for flags in (["--out", "run", "--resume"], ["--out", "sweep", "--jobs", 1, "--seeds", 1]):
        code, errors = trained("--data", 1, *flags)
        assert (code, "task's data has changed" in errors) == (2, True)
        assert trained("--data", "copy", *flags)[0] == 0


def test_a_teachers_episodes_are_not_lent_to_other_data(trained):
    assert trained("--data", 0, "--out", "lender")[0] == 0
    assert trained("--data", 1, "--out", "run", "--dagger.teacher-run", "lender")[0] == 0
    assert TrajectoryStore(Run("run").store)[0].actions.tolist() == [1]


def test_a_file_that_a_policys_settings_name_is_a_part_of_it(gela, trained, tmp_path):
    def success():
        return gela("table", "run", "--metrics", "sr", "--format", "csv")[1].splitlines()[1]

    (prior := tmp_path / "prior.txt").write_text("0")
    assert trained("--data", 0, "--out", "run", "--policy-settings", "prior=prior.txt")[0] == 0
    assert "100.0000" in success()
    prior.write_text("1")
    assert "100.0000" not in success()
    assert "prior.txt (prior.txt) has changed" in trained("--out", "run", "--resume")[1]
