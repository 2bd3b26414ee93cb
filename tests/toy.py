"""A data root small enough to work out by hand.

A ─ B ─ C ─ D      2 m apart, along +x
    │
    E              2 m to the north of B
"""

import json

import numpy as np

from gela_envs.indoor.data.feature_files import write_features
from gela_envs.language.vocabulary import SPECIAL_TOKENS

POSITIONS = {"A": (0, 0, 0), "B": (2, 0, 0), "C": (4, 0, 0), "D": (6, 0, 0), "E": (2, 2, 0)}
EDGES = ("AB", "BC", "CD", "BE")


class Toy:
    def __init__(self, root):
        self.root = root
        self.features, self.vocabulary = root / "features.hdf5", root / "vocab.txt"
        self.graph = self.building("line", POSITIONS, EDGES)
        self.annotations = self.r2r("train", [self.path(1, "ABCD")])
        self.r2r("val_seen", [self.path(2, "DCBE")])
        self.vocabulary.write_text("\n".join([*SPECIAL_TOKENS, "go", "left", "right", "cafe", "towel"]))
        self.values = {name: np.random.default_rng(ord(name)).random((36, 8), np.float32) for name in POSITIONS}
        write_features(self.features, (("line", name, values) for name, values in self.values.items()))

    @property
    def options(self):
        return {"data": self.root, "features": self.features, "tokenizer": self.vocabulary}

    @staticmethod
    def path(path_id, nodes, **changes):
        record = {"scan": "line", "path_id": path_id, "path": list(nodes), "heading": 0, "instructions": ["go right"]}
        return record | changes

    def building(self, scan, positions, edges):
        records = [
            {
                "image_id": name,
                "pose": [1, 0, 0, x, 0, 1, 0, y, 0, 0, 1, z, 0, 0, 0, 1],
                "included": True,
                "unobstructed": [name + other in edges or other + name in edges for other in positions],
            }
            for name, (x, y, z) in positions.items()
        ]
        return self.write(f"R2R/connectivity/{scan}_connectivity.json", records)

    def r2r(self, split, records):
        return self.write(f"R2R/annotations/R2R_{split}.json", records)

    def write(self, name, value):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(value, ensure_ascii=False), encoding="utf-8")
        return path


def go(env, info, *viewpoints):
    """Walk through viewpoints, where None is STOP. Returns the rewards and the last `info`."""
    rewards = []
    for viewpoint in viewpoints:
        _, reward, _, _, info = env.step(0 if viewpoint is None else info["candidates"].index(viewpoint) + 1)
        rewards.append(reward)
    return rewards, info
