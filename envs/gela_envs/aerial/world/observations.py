"""The space of an aerial observation. `AerialEnv` says what its entries mean."""

import numpy as np
from gymnasium import spaces

from gela_envs.aerial.actions import ACTIONS


def aerial_space(vocabulary_size: int, tokens: int, sizes: tuple[int, int] | None) -> spaces.Dict:
    """`sizes` are those of the colour and depth frames, if there are any."""
    boxes: dict[str, spaces.Space] = {
        "instruction": spaces.Box(0, vocabulary_size - 1, (tokens,), np.int32),
        "previous_action": spaces.Box(0, ACTIONS - 1, (), np.int32),
        "action_mask": spaces.Box(0, 1, (ACTIONS,), np.int8),
    }
    if sizes:
        boxes["rgb"] = spaces.Box(0, 255, (sizes[0], sizes[0], 3), np.uint8)
        boxes["depth"] = spaces.Box(0, 1, (sizes[1], sizes[1], 1), np.float32)
    return spaces.Dict(boxes)
