import json

import gymnasium as gym
import numpy as np
import pytest

from gela_envs.indoor.data.views import wrap

HAMTS_NAMES = {
    "tl": "trajectory_lengths",
    "ne": "nav_error",
    "sr": "success",
    "osr": "oracle_success",
    "spl_ref": "spl",
    "ndtw": "nDTW",
    "sdtw": "SDTW",
    "cls": "CLS",
}


def test_all_walks_match_mattersim(reference, real_data):
    walks = [json.loads(line) for line in (reference / "golden/mattersim_walks.jsonl").read_text().splitlines()]
    env = gym.make("gela_envs:R2R-v0", data=real_data, split="val_seen", features="none", max_steps=50)
    world = env.unwrapped.world
    assert len(walks) == 200
    for walk in walks:
        seen, info = env.reset(options={"episode_id": walk["instr_id"]})
        for step in walk["steps"]:
            ids, views, headings, elevations = map(list, zip(*step["candidates"], strict=True))
            moves = slice(1, len(ids) + 1)
            assert (info["viewpoint"], info["view_index"]) == (step["viewpoint"], step["view_index"])
            assert (info["candidates"], seen["candidate_view"][moves].tolist()) == (ids, views)
            assert seen["action_mask"].sum() == len(ids) + 1
            assert wrap(seen["candidate_heading"][moves] - headings) == pytest.approx(0, abs=1e-3)
            assert seen["candidate_elevation"][moves] == pytest.approx(elevations, abs=1e-3)
            assert world.score(np.arange(1))["ne"][0] == pytest.approx(step["distance_to_goal"], abs=1e-4)
            seen, _, _, _, info = env.step(step["chosen"] + 1)
        metrics = env.step(0)[-1]["metrics"]
        for ours, theirs in zip(world.route(0), walk["trajectory"], strict=True):
            assert ours == pytest.approx(theirs, abs=1e-3)
        for ours, theirs in HAMTS_NAMES.items():
            assert metrics[ours] == pytest.approx(walk["scores"][theirs], abs=1e-4)
