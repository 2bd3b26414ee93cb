import json
import socket

import numpy as np
import pytest
from tests.city import city_methods, episode, scene_folder, serving, write_split
from tests.hub import require_model
from tests.tiny import SMALL, world_and_policy

from gela_agent import Eyes, save_policy
from gela_envs.indoor.data.feature_files import write_features
from gela_envs.indoor.houses import FEATURE_FILE, built_in_root
from gela_envs.language.hub import DETECTOR, PHRASE_MODEL

AIR = ["--task", "aerial", "--split", "short_val_unseen", "--minutes", "0"]


@pytest.fixture
def doctor(gela):
    def run(*flags):
        code, printed, _ = gela("doctor", "--json", *flags)
        return code, [json.loads(line) for line in printed.splitlines()]

    return run


def states(findings):
    return {each["check"]: each["state"] for each in findings}


def test_a_sound_set_up_passes(doctor, toy):
    flags = ["--data", toy.root, "--features", toy.features, "--split", "val_seen"]
    code, findings = doctor(*flags, "--only", "data", "features", "device")
    assert (code, states(findings)) == (0, {"data": "ok", "features": "ok", "device": "ok"})


def test_each_failure_names_its_fix_and_later_checks_still_run(doctor, toy):
    write_features(toy.features, [("line", "A", np.zeros((36, 8), np.float32))])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = [
        "--data",
        toy.root,
        "--task",
        "r2r",
        "--features",
        toy.features,
        "--device",
        "cuda:9",
        "--deadline-s",
        "0.3",
    ]
    flags += ["--simulator", f"airsim://127.0.0.1:{port}", "--policy", f"tcp://127.0.0.1:{port}"]
    code, findings = doctor(*flags, "--only", "data", "features", "device", "simulator", "policy")
    fixes = {each["check"]: each["text"] for each in findings if each["state"] == "failed"}
    expected = {"data": "val_unseen", "features": "covers every scan", "device": "--device cpu"}
    expected |= {"simulator": "Check that it runs", "policy": "Check that `gela serve` runs"}
    assert (code, {name: fix in fixes[name] for name, fix in expected.items()}) == (1, dict.fromkeys(expected, True))


@pytest.mark.parametrize("check", ["scenes", "neighbours"])
def test_a_check_that_takes_frames_says_that_it_needs_a_simulator(doctor, check):
    code, (finding,) = doctor(*AIR, "--simulator", "none", "--scenes", "201", "--only", check)
    assert (code, finding["state"], "Pass --simulator" in finding["text"]) == (1, "failed", True)


def test_a_check_that_was_asked_for_cannot_be_skipped(doctor):
    assert doctor("--only", "policy") == (
        1,
        [{"check": "policy", "state": "skipped", "text": "No --policy was given."}],
    )


@pytest.mark.slow
def test_the_rehearsal_flies_every_scene_and_projects_a_round(doctor, tmp_path):
    scenes = scene_folder(tmp_path, [201])
    scene_folder(tmp_path, [202], "echo 'Refusing to run with the root privileges'; exit 1")
    checks = ["--only", "simulator", "scenes", "neighbours"]
    code, (started, good, bad, neighbours) = doctor(*AIR, "--simulator", scenes, "--scenes", "201", "202", *checks)
    assert (code, started["state"], neighbours["state"]) == (1, "ok", "ok")
    assert (good["scene"], good["expert_sr"], good["lag_sr"] > 0.7, good["frames_per_s"] > 0) == (201, 1, True, True)
    assert (bad["state"], "ordinary user" in bad["text"]) == ("failed", True)

    code, (cost,) = doctor(*AIR, "--only", "dagger")
    assert (code, cost["episodes"], cost["seconds"] > 0) == (0, 700, True)
    assert cost["gigabytes"] == pytest.approx(700 * 60 * 16 * 70 * 2 / 1e9, rel=0.5)  # steps × patches × values × bytes


@pytest.mark.slow
def test_every_stage_of_the_recipe_for_real_scenes_runs_and_resumes(doctor, tmp_path):
    for model in (PHRASE_MODEL, DETECTOR, Eyes().colour_model):
        require_model(model)
    data = write_split(tmp_path / "data", [episode(name, [4, 1, 1], scene=201) for name in "AB"], "val_unseen")
    flags = ["--data", data, "--simulator", scene_folder(tmp_path, [201]), "--only", "recipe"]
    stages = ["pretrain", "imitation", "dagger", "rl"]
    code, findings = doctor(*flags)
    assert (code, [each.get("stage") for each in findings]) == (0, [None, *stages])
    assert "gela data ground --task aerial" in findings[0]["text"]
    code, (finding,) = doctor(*flags, "--labels", tmp_path)
    assert (code, f"{tmp_path / 'val_unseen_gel.jsonl'} does not exist" in finding["text"]) == (1, True)


def test_agents_that_see_each_other_are_found(doctor):
    methods = city_methods(rgb_size=224, depth_size=256)
    images, pose = methods["simGetImages"], methods["simGetVehiclePose"]

    def with_the_other_drone(requests, vehicle, external):
        replies = images(requests, vehicle, external)
        first, second = (list(pose(name)["position"].values()) for name in ("Drone_1", "Drone_2"))
        if np.linalg.norm(np.subtract(first, second)) < 5:
            replies[1]["image_data_float"][120:136, 110:146] = 2.5
        return replies

    with serving(methods | {"simGetImages": with_the_other_drone}) as port:
        code, (finding,) = doctor(*AIR, "--simulator", f"airsim://127.0.0.1:{port}", "--only", "neighbours")
    assert (code, "--agents 1" in finding["text"]) == (1, True)


def test_a_released_checkpoint_far_below_its_published_score_fails(doctor, tmp_path):
    _, policy = world_and_policy(SMALL)
    flags = ["--data", built_in_root(), "--features", built_in_root() / FEATURE_FILE, "--only", "checkpoint"]
    for notes, expected in (({}, 0), ({"imported_from": "best_val_unseen"}, 1)):
        save_policy(policy, tmp_path / "a.safetensors", notes)
        code, (finding,) = doctor(*flags, "--checkpoint", tmp_path / "a.safetensors", "--minutes", "0.05")
        assert (code, "GELA 69.2" in finding["text"], finding["sr"] < 0.4) == (expected, True, True)
