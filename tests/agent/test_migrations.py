"""Checkpoints and settings as earlier versions stored them."""

import json
from dataclasses import replace

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tests.tiny import DRONE, LEG_BY_LEG, SMALL, drone_and_policy, flight_config, world_and_policy

from gela_agent import load_policy, save_policy
from gela_agent.backbone.moments import Moment
from gela_agent.checkpoint import Checkpoint
from gela_agent.migrations.checkpoints import model_as_today
from gela_agent.migrations.leg_by_leg import LegByLegDrone
from gela_agent.policies.drone.policy import AerialGela
from gela_envs import Behaviour, rollout
from gela_envs.aerial.actions import FORWARD
from gela_training import Batch, Imitate, train


def as_version_3(path, policy="gela-aerial", **settings):
    with safe_open(path, "pt") as file:
        header = file.metadata()
    blueprint = json.loads(header["blueprint"])
    config = blueprint["config"] | settings
    config["no_backtrack"] = not config.pop("backtrack")
    blueprint |= {"policy": policy, "config": config}
    tensors = load_file(path)
    for today, then in {".frames.": ".retina.", ".search.": ".looker.", ".pointer.": ".network.pointer."}.items():
        tensors = {name.replace(today, then): tensor for name, tensor in tensors.items()}
    save_file(tensors, path, header | {"gela_checkpoint_version": "3", "blueprint": json.dumps(blueprint)})


@pytest.mark.parametrize(
    ("policy", "stored", "today"),
    [
        ("map", {"no_backtrack": True, "leg_by_leg": False}, {"backtrack": False}),
        ("cma", {"leg_by_leg": True}, {}),
        ("gela", {"pointer": True, "clause_ends": [","]}, {"pointer": False, "clause_ends": [","]}),
    ],
)
def test_stored_settings_become_todays_and_then_stay(policy, stored, today):
    assert model_as_today(policy, stored, True) == model_as_today(policy, today, True) == (policy, today)


def test_weights_are_renamed_with_their_optimisers_state_and_their_anchors(tmp_path):
    _, policy = drone_and_policy(AerialGela, DRONE, "pixels")
    weights = policy.state_dict()
    extra = {f"optimiser.{name}.exp_avg": each for name, each in weights.items()}
    extra |= {f"stage.rl.anchor.{name}": each for name, each in weights.items()}
    save_policy(policy, path := tmp_path / "old.safetensors", extra_tensors=extra)
    as_version_3(path, leg_by_leg=False)
    read = Checkpoint.read(path)
    torch.testing.assert_close((read.weights, read.extra_tensors), (weights, extra), atol=0, rtol=0)
    assert read.policy("cpu").config == DRONE


def test_a_drone_that_read_leg_by_leg_loads_and_starts_a_run(tmp_path):
    _, policy = drone_and_policy(LegByLegDrone, LEG_BY_LEG)
    save_policy(policy, path := tmp_path / "old.safetensors")
    as_version_3(path, leg_by_leg=True)
    assert type(load_policy(path)) is LegByLegDrone
    trained = load_policy(train(replace(flight_config(imitation=1), init=str(path)), tmp_path / "run"))
    assert not torch.equal(trained.reader.looks, policy.reader.looks)


def test_an_indoor_policy_that_stored_leg_by_leg_stays_indoors(tmp_path):
    _, policy = world_and_policy(replace(SMALL, pointer=False, clause_ends=(".",)))
    save_policy(policy, path := tmp_path / "old.safetensors")
    as_version_3(path, "gela", leg_by_leg=True)
    assert type(load_policy(path)) is type(policy)


def test_it_learns_to_look_ahead_and_reads_only_its_legs_clauses():
    world, policy = drone_and_policy(LegByLegDrone, LEG_BY_LEG)
    policy.reader.looks.data.zero_()  # so that the two patches ahead have 2/16 of each match
    (flown,) = rollout(world, None, [0], Behaviour())
    side = Batch([flown], [Imitate()]).take(policy, [flown], 10**9)["side"]
    assert side.item() == pytest.approx(0.5 * (flown.teacher_actions == FORWARD).sum() * torch.tensor(8.0).log().item())
    first, last = policy.outputs_at([Moment(flown, flown.instruction, t) for t in (0, flown.decisions - 1)]).present
    assert (first[0], first[-1], last[0]) == (True, False, False)
