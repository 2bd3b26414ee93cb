import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from tests.tiny import MAPPING, run_config

from gela_agent.speaker.speaking import Speaking
from gela_envs import Behaviour, InputError, rollout
from gela_envs.indoor.tasks.new_paths import new_paths, path_ends
from gela_envs.indoor.tasks.r2r import R2R
from gela_training import SpeakerConfig, SpokenConfig, ValidationConfig, evaluate, train
from gela_training.data.splits import Pool
from gela_training.data.store import TrajectoryStore
from gela_training.runs.run import Run


def test_new_paths_are_shortest_new_and_like_the_splits_own():
    dataset = R2R.read_split(None, "val_unseen")
    own = np.flatnonzero(dataset.episodes.buildings < 2)
    paths, buildings = (
        new_paths(dataset, own, 150, np.random.default_rng(0)),
        dict(zip(dataset.scans, dataset.buildings, strict=True)),
    )
    ends = {(each.path[0], each.path[-1]) for each in paths}
    assert (len(ends), ends & path_ends(dataset), {each.scan for each in paths}) == (150, set(), set(dataset.scans[:2]))
    for each in paths:
        nodes = (building := buildings[each.scan]).walk(each.path)
        assert building.edge_lengths[nodes[:-1], nodes[1:]].sum() == pytest.approx(
            building.distances[nodes[0], nodes[-1]]
        )
    lengths = np.diff(dataset.episodes.references.starts)[own]
    assert np.mean([len(each.path) for each in paths]) == pytest.approx(lengths.mean(), abs=0.5)
    assert not ends & {
        (each.path[0], each.path[-1]) for each in new_paths(dataset, own, 10**6, np.random.default_rng(0), ends)
    }


@pytest.mark.learning
def test_a_speaker_learns_what_routes_in_unseen_houses_call_for():
    worlds = [R2R.options(split=split, observation="indices").open(64) for split in ("train@3000", "val_unseen@200")]
    taught, unseen = (list(rollout(world, None, range(len(world.episode_ids)), Behaviour())) for world in worlds)
    speaking = Speaking(worlds[0], None, torch.device("cpu"), 0)
    speaking.learn(taught, 150)
    swapped = [
        msgspec.structs.replace(each, instruction=other.instruction)
        for each, other in zip(unseen, unseen[::-1], strict=True)
    ]
    own, others = (speaking._losses(walks)[0].exp() for walks in (unseen, swapped))  # perplexities
    assert own < 0.8 * others


@pytest.mark.slow
def test_spoken_episodes_are_r2rs_format_and_a_follower_keeps_those_that_it_follows(gela, tmp_path):
    follower = train(run_config(imitation=1, policy="map", model=MAPPING), tmp_path / "follower")
    speak = ["data", "speak", "--split", "train@300", "--paths", 60, "--steps", 40, "--out"]
    gela(*speak, every := tmp_path / "me@work" / "every.json")
    code, printed, _ = gela(*speak, kept := tmp_path / "kept.json", "--follower", follower, "--least-ndtw", 0.3)
    records = json.loads(every.read_text())
    assert list(records[0]) == ["path_id", "scan", "path", "heading", "instructions", "distance"]
    followed = {
        each.episode_id for each in evaluate(follower, "r2r", str(every)).trajectories if each.metrics["ndtw"] >= 0.3
    }
    assert 0 < len(followed) < len(records)
    assert json.loads(kept.read_text()) == [each for each in records if f"{each['path_id']}_0" in followed]
    assert (code, printed.startswith(f"Kept {len(followed)} of {len(records)}")) == (0, True)
    train(run_config(imitation=2, extra_split=str(kept)), tmp_path / "more")


@pytest.mark.parametrize("split", ["val_seen", "val_unseen", "test"])
def test_only_training_buildings_are_described(gela, tmp_path, split):
    code, _, errors = gela("data", "speak", "--split", split, "--out", tmp_path / "spoken.json")
    assert (code, "training splits only" in errors, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.slow
def test_the_stage_leaves_out_held_out_houses(tmp_path):
    sizes = {
        "batch_size": 4,
        "steps_per_round": 2,
        "episodes_per_round": 6,
        "teacher_episodes": 5,
        "taught_episodes": 7,
    }
    spoken = SpokenConfig(steps=4, **sizes, real_share=1 / 3, speaker=SpeakerConfig(paths=200, steps=40, least_ndtw=0))
    validation = ValidationConfig(held_out_scenes=3, episodes=30)
    config = run_config(policy="map", model=MAPPING, split="train@400", spoken=spoken, validation=validation)
    train(config, tmp_path / "whole")
    records = json.loads((tmp_path / "whole/spoken.json").read_text())
    new = [
        each.episode_id in {f"{one['path_id']}_0" for one in records}
        for each in TrajectoryStore(Run(tmp_path / "whole").store)
    ]
    assert new == [False] * 5 + [True] * 7 + ([False] * 2 + [True] * 4) * 2
    pool = Pool.without_held_out(R2R.options(split="train@400"), 3)
    assert (
        {each["scan"] for each in records}
        <= set(pool.world.episode_scenes[pool.episodes])
        < set(pool.world.episode_scenes)
    )
    with pytest.raises(InputError, match="writes R2R's episodes"):
        train(replace(config, task="reverie"), tmp_path / "other")
