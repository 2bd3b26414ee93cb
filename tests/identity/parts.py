"""A user's files, and runs on the toy's data."""

import torch
from tests.tiny import run_config

from gela_agent.encoders.resnets import depth_resnet
from gela_envs.indoor.data.feature_files import write_features
from gela_training import ValidationConfig

POLICY = """
import torch
from gela_agent import Decisions, Policy

class Walker(Policy):
    def __init__(self, interface, config):
        super().__init__(interface, config)
        self.bias = torch.nn.Parameter(torch.zeros(interface.actions))

    def step(self, observation, memories):
        import my_helper
        logits = self.bias + 9 * (torch.arange(len(self.bias)) == my_helper.ACTION)
        return Decisions(logits.masked_fill(self.tensor(observation["action_mask"] == 0), -torch.inf)), memories
"""
WRAPPER = """
def scaled(world):
    observe = world.observe
    world.observe = lambda slots: (seen := observe(slots)) | {"candidate_distance": SCALE * seen["candidate_distance"]}
    score = world.score
    world.score = lambda slots: score(slots) | {"tl": 0 * score(slots)["tl"] + SCALE}
    return world

SCALE = %d
"""


def toy_config(toy, **changes):
    paths = {name: str(path) for name, path in toy.options.items()}
    return run_config(**{"imitation": 2, "validation": ValidationConfig()} | paths | changes)


def other_features(toy, path):
    """As wide as the toy's."""
    write_features(path, (("line", name, 1 - values) for name, values in toy.values.items()))
    return path


def depth_file(path, shift):
    """In the layout of DD-PPO's checkpoint."""
    weights = depth_resnet("random").state_dict()
    torch.save({"state_dict": {f"a.net.visual_encoder.{name}": each + shift for name, each in weights.items()}}, path)
    return str(path)
