"""The space of an indoor observation. `R2REnv` says what its entries mean."""

import numpy as np
from gymnasium import spaces

from gela_envs.indoor.data.views import VIEWS

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def indoor_space(vocabulary_size: int, tokens: int, actions: int, feature_width: int, feature_rows: int) -> spaces.Dict:
    """With `feature_rows`, it holds a row of the feature table. Else it holds the values, if they have a width."""
    boxes: dict[str, spaces.Space] = {
        "instruction": spaces.Box(0, vocabulary_size - 1, (tokens,), np.int32),
        "view_index": spaces.Box(0, VIEWS - 1, (), np.int32),
        "previous_action": spaces.Box(0, actions - 1, (), np.int32),
        "action_mask": spaces.Box(0, 1, (actions,), np.int8),
        "candidate_view": spaces.Box(0, VIEWS - 1, (actions,), np.int8),
        "candidate_heading": spaces.Box(-np.pi, np.pi, (actions,), np.float32),
        "candidate_elevation": spaces.Box(-np.pi / 2, np.pi / 2, (actions,), np.float32),
        "candidate_distance": spaces.Box(0, _FLOAT32_MAX, (actions,), np.float32),
        "candidate_visited": spaces.Box(0, 1, (actions,), np.int8),
    }
    if feature_rows:
        boxes["panorama_row"] = spaces.Box(0, feature_rows - 1, (), np.int64)
    elif feature_width:
        boxes["panorama"] = spaces.Box(-_FLOAT32_MAX, _FLOAT32_MAX, (VIEWS, feature_width), np.float32)
    return spaces.Dict(boxes)
