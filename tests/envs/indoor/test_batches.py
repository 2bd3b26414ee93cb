"""The compiled step of an indoor batch, against the step that any world has."""

import pickle
import shutil
from copy import deepcopy

import numpy as np
import pytest

from gela_envs import InputError, TaskVectorEnv
from gela_envs.indoor.data.features import FeatureTable
from gela_envs.indoor.houses import FEATURE_FILE, built_in_root
from gela_envs.indoor.world.batches import IndoorVectorEnv

AGENTS = 7


def played(env, seed, steps=40):
    rng = np.random.default_rng(seed)
    seen = [env.reset(options={"reset_mask": rng.random(AGENTS) < 0.3})]
    for _ in range(steps):
        taught = seen[-1][-1]["teacher_action"]
        seen.append(env.step(np.where(rng.random(AGENTS) < 0.7, taught, rng.integers(6, size=AGENTS)).tolist()))
    return seen


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("r2r", {"reward": "hamt", "teacher": "goal", "max_tokens": 9, "truncation": "hamt"}),
        ("r2r", {"mix_features": True, "max_tokens": 9}),
        ("cvdn", {"supervision": "planner", "max_tokens": 9, "observation": "indices"}),
        ("r4r", {"features": "none"}),
    ],
)
def test_it_gives_what_the_general_step_does(tmp_path, task, options):
    if "mix_features" in options:
        options = options | {"mix_features": shutil.copy(built_in_root() / FEATURE_FILE, tmp_path)}
    compiled, general = (
        kind(task, AGENTS, split="val_unseen", max_steps=8, **options) for kind in (IndoorVectorEnv, TaskVectorEnv)
    )
    compiled.world.step = None
    for env in (compiled, general):
        env.reset(seed=1)
    for seed in range(3):
        np.testing.assert_equal(steps := played(compiled, seed), played(general, seed))
    assert np.any([step[2:4] for step in steps[1:]], axis=(0, 2)).all()  # both endings were met
    assert list(map(compiled.world.route, range(AGENTS))) == list(map(general.world.route, range(AGENTS)))


@pytest.mark.parametrize("copied", [deepcopy, lambda env: pickle.loads(pickle.dumps(env))], ids=["deepcopy", "pickle"])
def test_a_copy_goes_on_alike_and_on_its_own(copied):
    env = IndoorVectorEnv("r2r", AGENTS, split="val_unseen")
    env.reset(seed=1)
    played(env, 0, steps=3)
    twin = copied(env)
    played(copied(env), 1)
    np.testing.assert_equal(played(twin, 2), played(env, 2))


@pytest.mark.parametrize("actions", [[0], [0, 14], [0, -1], [0.0, 1.0]])
def test_bad_actions_never_reach_it(actions):
    env = IndoorVectorEnv("r2r", 2, split="val_unseen")
    env.reset(seed=0)
    with pytest.raises(InputError, match="Expected 2 whole action"):
        env.step(actions)


@pytest.mark.parametrize("count", range(1, 10))
def test_any_number_of_panoramas_are_the_tables_own(count):
    table = FeatureTable(built_in_root() / FEATURE_FILE)
    rows = np.random.default_rng(count).integers(-len(table), len(table), count)
    np.testing.assert_equal(table.panoramas(rows), [table.panoramas(row) for row in rows])
    with pytest.raises(IndexError):
        table.panoramas(np.append(rows, len(table)))
