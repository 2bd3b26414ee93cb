"""A world of your own, a policy for it, and training on Ray: `python own_world.py RUN`.

Or from this folder: `gela train houses-demo --task own_world:Grid --policy own_world:Reader --out RUN`.
"""

import sys

import numpy as np
from gymnasium import spaces
from torch import nn

from gela_agent import Decisions, Policy
from gela_envs import Ending, Metric, Task, World
from gela_training import ImitationConfig, TrainConfig, evaluate, train

WORDS = ["", "north", "east", "south", "west"]  # a word's id is also its action; 0 is padding, and STOP
MOVES = np.array([(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)])
LONGEST = 6  # decisions


class GridWorld(World):
    """Walk an open grid by directions such as "north north east", and then stop."""

    def __init__(self, split: str, agents: int) -> None:
        rng = np.random.default_rng(list(split.encode()))
        self.routes = rng.integers(1, 5, (200, LONGEST)) * (np.arange(LONGEST) < rng.integers(1, LONGEST, (200, 1)))
        self.episode_ids = [f"{split}-{number}" for number in range(200)]
        self.episode_texts = [" ".join(WORDS[word] for word in route).strip() for route in self.routes]
        boxes = {"instruction": (4, (LONGEST,)), "action_mask": (1, (5,)), "step": (LONGEST, ())}
        self.observation_space = spaces.Dict({name: spaces.Box(0, *box, np.int32) for name, box in boxes.items()})
        self.action_space = spaces.Discrete(5)
        self.playing, self.steps, self.places = np.zeros(agents, int), np.zeros(agents, int), np.zeros((agents, 2), int)

    def start(self, slots, episodes, seeds):
        self.playing[slots], self.steps[slots], self.places[slots] = episodes, 0, 0

    def step(self, slots, actions):
        self.places[slots] += MOVES[actions]
        self.steps[slots] += 1
        endings = np.select([actions == 0, self.steps[slots] == LONGEST], [Ending.STOPPED, Ending.OUT_OF_STEPS])
        return self.score(slots)["sr"] * (actions == 0), endings

    def observe(self, slots):
        words, allowed = self.routes[self.playing[slots]], np.ones((len(slots), 5))
        seen = {"instruction": words, "action_mask": allowed, "step": self.steps[slots]}
        return {name: rows.astype(np.int32) for name, rows in seen.items()}

    def teach(self, slots):
        return self.routes[self.playing[slots], self.steps[slots].clip(max=LONGEST - 1)]

    def score(self, slots):
        squares = np.abs(MOVES[self.routes[self.playing[slots]]].sum(axis=1) - self.places[slots]).sum(axis=1)
        return {"sr": 1.0 * (squares == 0), "squares": squares}


class Grid(Task):
    metrics = (Metric("squares", "number", higher_is_better=False),)  # left to go; "sr" is known already

    def open(self, options, agents, rank):
        return GridWorld(options.split, agents)


class Reader(Policy):
    """Learns which word to attend to at each step, and what that word means."""

    def __init__(self, interface, config):
        super().__init__(interface, config)
        self.attention = nn.Embedding(LONGEST + 1, LONGEST)
        self.meanings = nn.Embedding(interface.vocabulary_size, interface.actions)

    def step(self, observation, memories):
        shares = self.attention(self.tensor(observation["step"])).softmax(dim=1)
        return Decisions((shares[..., None] * self.meanings(self.tensor(observation["instruction"]))).sum(1)), memories


def main(out: str) -> dict[str, float]:
    config = TrainConfig(Grid, policy=Reader, stages=(ImitationConfig(steps=150, learning_rate=0.1),), envs=2)
    return evaluate(train(config, out), Grid, "val_unseen", envs=2).metrics


if __name__ == "__main__":
    print(main(sys.argv[1]))
