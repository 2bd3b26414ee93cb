"""A user's own scene, wherever a built-in city works."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from tests.city import SIZES, city_methods, serving
from tests.processes import server
from tests.tiny import DRONE, flight_config

from gela_agent import Interface, save_policy
from gela_agent.encoders.frame_encoder import Eyes, with_frame_encoder
from gela_agent.policies.drone.policy import AerialGela
from gela_envs import Behaviour, InputError, rollout
from gela_envs.aerial.task import AERIAL
from gela_sim_bridge.airsim.client import AirSimClient
from gela_tools.flights.drafts import read_drafts
from gela_tools.flights.recordings import record
from gela_training import evaluate, train


def episodes(folder, split):
    return json.loads((folder / f"{split}.json").read_text("utf-8"))["episodes"]


def flown(options, count=4):
    return list(rollout(options.open(), None, range(count), Behaviour()))


@pytest.mark.parametrize("teacher", ["lag", "streets"])
@pytest.mark.parametrize("plans", [False, True])
def test_the_teachers_fly_the_generated_routes_without_a_collision(own_town, teacher, plans):
    options = AERIAL.options(data=own_town, teacher=teacher, plan_round_obstacles=plans, **SIZES)
    walked = rollout(options.open(), None, range(0, 40, 5), Behaviour())
    assert {(each.ending.name, each.metrics["sr"], each.metrics["ndtw"] > 0.9) for each in walked} == {
        ("STOPPED", 1, True)
    }


def test_directions_name_the_scenes_places_and_unseen_routes_keep_apart(own_town):
    train_split, unseen = episodes(own_town, "train"), episodes(own_town, "val_unseen")
    assert any(re.search(r"Café <\wster>", each["instruction"]["instruction_text"]) for each in train_split)
    assert len({each["scene_id"] for each in train_split}) == 2
    southernmost = min(point[0] for each in train_split for point in each["waypoints"])
    assert max(point[0] for each in unseen for point in each["waypoints"]) < southernmost


def test_routes_are_never_written_over_and_need_streets(own_town, tmp_path, gela):
    assert "already exists" in gela("data", "routes", own_town)[2]
    assert "holds no scene.json" in gela("data", "routes", tmp_path)[2]
    gela("scene", own_town.parent / "town.osm", "--out", tmp_path, "--centre", 52.50045, 13.4, "--side-m", 60)
    assert "too few clear streets" in gela("data", "routes", tmp_path)[2]


def test_an_environment_gives_signs_as_tokens_and_as_words(own_town):
    env = gym.make("gela_envs:AerialVLN-v0", data=own_town, observation="text", render_mode="rgb_array", **SIZES)
    observation, info = env.reset(options={"episode_id": "train-0_0"})
    while not info["signs"]:
        observation, *_, info = env.step(info["teacher_action"])
    sign = info["signs"][0]
    assert f"Sign: {sign.name} (cafe), " in observation["surroundings"]
    assert observation["sign_place"][0] == pytest.approx(sign[2:])
    assert env.unwrapped.world.vocabulary.tokens[observation["sign_name"][0, 0]] == "café"
    assert not observation["sign_kind"][len(info["signs"]) :].any()
    assert env.render().std() > 20
    assert "sign_name" not in gym.make("gela_envs:AerialVLN-v0", data=own_town, signs=False).reset()[0]


def test_gela_sim_gives_the_same_frames_and_signs(own_town):
    options = AERIAL.options(data=own_town, split="val_seen", plan_round_obstacles=True, **SIZES)
    with serving(city_methods(own_town)) as port:
        (served,) = flown(replace(options, simulator=f"airsim://127.0.0.1:{port}"), 1)
    (embedded,) = flown(options, 1)
    assert served.observations["sign_name"].any()
    np.testing.assert_equal(served.observations, embedded.observations)


def test_episodes_elsewhere_name_their_scene_and_refuse_another(own_town, tmp_path):
    shutil.copy(own_town / "val_seen.json", tmp_path)
    options = AERIAL.options(data=tmp_path, split="val_seen", **SIZES)
    with pytest.raises(InputError, match="map://SCENE_FOLDER"):
        options.open()
    assert flown(replace(options, simulator=f"map://{own_town}"), 1)[0].metrics["sr"] == 1
    with pytest.raises(InputError, match="Give the scene that they were made in"):
        AERIAL.options(split="short_val_seen", simulator=f"map://{own_town}").open()


def test_a_recording_knows_its_scene(own_town, tmp_path, gela):
    with serving(city_methods(own_town)) as port:
        record(AirSimClient("127.0.0.1", port), None, tmp_path / "still.txt", 100, 0.01)
    header, row = (tmp_path / "still.txt").read_text().splitlines()[:2]
    name, _, _, _, _, *rest = row.split("\t")
    rows = ["\t".join(map(str, [name, 100 * step, step, 50, -3, 1, 0, 0, 0, *rest[4:]])) for step in range(21)]
    (tmp_path / "north.txt").write_text("\n".join([header, *rows]))
    assert gela("data", "discretise", tmp_path / "north.txt", "--out", tmp_path / "flights")[::2] == (0, "")
    draft = read_drafts(tmp_path / "flights")["north"]
    assert (draft.scene, draft.built_in, draft.moves) == (episodes(own_town, "val_seen")[0]["scene_id"], False, [1] * 4)
    (tmp_path / "wall.txt").write_text("\n".join([header, *(each.replace("\t50\t", "\t70\t") for each in rows)]))
    assert "collides" in gela("data", "discretise", tmp_path / "wall.txt", "--out", tmp_path / "flights")[2]


@pytest.mark.slow
def test_a_served_policy_reads_signs_in_a_live_flight(own_town, tmp_path, gela):
    world = with_frame_encoder(AERIAL.options(data=own_town), Eyes("histogram", 16, 16)).open()
    policy = AerialGela(Interface.of(world), DRONE)
    save_policy(policy, tmp_path / "best.safetensors")
    with (
        server("sim", "--scene", own_town, "--port", 0) as (_, simulator),
        server("serve", tmp_path / "best.safetensors", "--bind", "tcp://127.0.0.1:0") as (_, served),
    ):
        flags = ["--simulator", simulator, "--max-steps", 2, "--out", tmp_path / "flight"]
        code, _, errors = gela("fly", served, "--instruction", "Stop at the cafe.", *flags)
    assert code == 0, errors
    first = json.loads((tmp_path / "flight/steps.jsonl").read_text().splitlines()[0])
    assert min(abs(first["pose"][0]), abs(abs(first["pose"][1]) - 50)) < 0.1  # on a street
    assert "cannot be exported" in gela("export", tmp_path / "best.safetensors", "--out", tmp_path / "a.onnx")[2]


@pytest.mark.slow
def test_a_run_on_ray_is_reported_on_the_scenes_map(own_town, tmp_path, gela, page):
    config = flight_config(imitation=1).with_settings(data=own_town, split="train@4", teacher="streets", max_steps=8)
    train(replace(config, envs=1, validation=replace(config.validation, split="val_seen")), tmp_path / "run")
    assert gela("report", tmp_path / "run", "--out", tmp_path / "report.html", "--episodes", 1)[0] == 0
    page.goto((tmp_path / "report.html").as_uri())
    page.locator("#list button").first.click()
    assert page.locator("svg text", has_text="OpenStreetMap contributors").first.is_visible()
    assert page.locator("svg image").count()


def test_a_simulator_of_ones_own_has_collisions_pictures_and_teachers(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    settings = {"simulator": "examples.height_map:Hills", "teacher": "goal", "rgb_size": 8, "depth_size": 8}

    def endings(**more):
        scored = evaluate("teacher", "aerial", "short_val_seen@12", envs=0, **settings, **more)
        return [each.ending.name for each in scored.trajectories]

    assert endings(plan_round_obstacles=True).count("COLLIDED") < endings().count("COLLIDED")
    env = gym.make("gela_envs:AerialVLN-v0", split="short_val_seen", render_mode="rgb_array", **settings)
    env.reset(seed=0)
    assert env.render().std() > 20
    with pytest.raises(InputError, match="is no simulator"):
        AERIAL.options(simulator="examples.height_map:look").open()
