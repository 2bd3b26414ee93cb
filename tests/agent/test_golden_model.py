import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from gela_agent.importers.hamt import policy_from_hamt
from gela_envs.indoor.data.views import VIEW_HEADINGS


def observation(io, t, rows):
    """The environment's arrays for the golden state. HAMT puts STOP after the candidates; we put it first."""

    def with_stop(array):
        return np.pad(array, ((0, 0), (1, 13 - array.shape[1])))[rows]

    views, facing = io[f"s{t}_cand_view"], io[f"s{t}_view_index"]
    mask = with_stop(views >= 0).astype(np.int8)
    mask[:, 0] = 1
    return {
        "instruction": io["txt_ids"][rows],
        "panorama": io[f"s{t}_pano_img"][rows],
        "view_index": facing[rows],
        "previous_action": io[f"s{t - 1}_action"][rows] + 1 if t else np.zeros(len(rows), int),
        "action_mask": mask,
        "candidate_view": with_stop(np.maximum(views, 0)),
        "candidate_heading": with_stop(io[f"s{t}_cand_heading"] - VIEW_HEADINGS[facing, None]),
        "candidate_elevation": with_stop(io[f"s{t}_cand_elevation"]),
    }


@pytest.mark.parametrize("mode", ["r2r", "cvdn", "cvdn4"])
@torch.no_grad()
def test_logits_and_values_match_hamt(reference, mode):
    tensors, io = load_file(reference / "golden/hamt_tiny.safetensors"), np.load(reference / "golden/hamt_tiny_io.npz")
    for old, new in ((0, 2), (1, 3)) if mode == "cvdn4" else ():
        tensors |= {name.replace(f"x_layers.{old}.", f"x_layers.{new}."): value for name, value in tensors.items()
                    if f"x_layers.{old}." in name}  # fmt: skip
    policy, memories = policy_from_hamt(tensors, heads=4, dialog=mode != "r2r"), {}
    for t in range(3):
        rows = np.flatnonzero(io[f"s{t}_active"])
        decisions, remembered = policy.step(observation(io, t, rows), [memories.get(row) for row in rows])
        memories = dict(zip(rows, remembered, strict=True))
        np.testing.assert_allclose(decisions.values, io[f"{mode}_s{t}_value"][rows], atol=1e-5, rtol=0)
        for ours, theirs in zip(decisions.logits.numpy(), io[f"{mode}_s{t}_logits"][rows], strict=True):
            np.testing.assert_allclose(ours[ours > -np.inf], np.roll(theirs[theirs > -np.inf], 1), atol=1e-5, rtol=0)
