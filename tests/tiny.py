"""Policies and runs small enough for a test."""

from dataclasses import replace

import torch

from gela_agent import GelaConfig, Interface, RecurrentConfig
from gela_agent.encoders.frame_encoder import Eyes, with_frame_encoder
from gela_agent.policies.drone.policy import AerialGela
from gela_agent.registry import policy_class
from gela_envs import find_task
from gela_envs.aerial.actions import ACTIONS, DOWN, FORWARD, STOP
from gela_envs.aerial.task import AERIAL
from gela_envs.indoor.maps.world import with_map_moves
from gela_training import DaggerConfig, ImitationConfig, RlConfig, TrainConfig, ValidationConfig, preset

HAMT = GelaConfig(
    hidden=16, heads=2, feed_forward=32, text_layers=1, panorama_layers=1, cross_layers=2, critic_hidden=8
)
SIZES = {"hidden": 16, "heads": 2, "feed_forward": 32, "text_layers": 1, "critic_hidden": 8}
SMALL = POINTING = replace(preset("r2r-cpu").model, **SIZES)
DRONE = replace(preset("aerial-cpu").model, **SIZES)
LEG_BY_LEG = replace(SMALL, text_positions=300, pointer=False, clause_ends=(".",))  # for old checkpoints' LegByLegDrone
DUET = replace(HAMT, text_sees_vision=False)
MAPPING = replace(preset("r2r-map-cpu").model, **SIZES, word_vectors=None)


class Restless(AerialGela):
    """Never stops or descends."""

    def step(self, observation, memories):
        decisions, memories = super().step(observation, memories)
        return decisions._replace(barred=torch.isin(torch.arange(ACTIONS), torch.tensor([STOP, DOWN]))), memories


class Headlong(AerialGela):
    """Only ever flies forward."""

    def step(self, observation, memories):
        decisions, memories = super().step(observation, memories)
        return decisions._replace(barred=torch.arange(ACTIONS) != FORWARD), memories


def world_and_policy(config, agents=4, task="r2r", kind="gela", **options):
    """The weights are large, so that every input shows in the logits."""
    options = find_task(task).options(split="val_unseen", **{"observation": "indices"} | options)
    world = (with_map_moves(options) if kind == "map" else options).open(agents)
    torch.manual_seed(0)
    policy = policy_class(kind, interface := Interface.of(world))(interface, config).eval()
    for weight in policy.parameters():
        weight.data += torch.randn_like(weight) * 0.15
    policy.attach(world)
    return world, policy


def run_config(imitation=0, dagger=0, rl=0, **changes):
    rounds = {"steps_per_round": 2, "episodes_per_round": 6, "teacher_episodes": 6}
    settings = {
        "model": SMALL,
        "envs": 0,
        "device": "cpu",
        "imitation": ImitationConfig(steps=imitation, batch_size=4),
        "dagger": DaggerConfig(steps=dagger, batch_size=4, **rounds),
        "rl": RlConfig(steps=rl, batch_size=4),
        "validation": ValidationConfig(episodes=8),
    }
    return TrainConfig(**settings | changes)


def drone_and_policy(kind, config, encoder="histogram", **options):
    world = with_frame_encoder(AERIAL.options(split="short_val_unseen", **options), Eyes(encoder, 16, 16)).open(3)
    torch.manual_seed(0)
    policy = kind(Interface.of(world), config).eval()
    for weight in policy.parameters():
        weight.data += torch.randn_like(weight) * 0.01
    return world, policy


def flight_config(**stages):
    small = run_config(**stages, task="aerial", split="short_val_unseen", eyes=Eyes("histogram", 16, 16), max_steps=60)
    validation = ValidationConfig("short_val_unseen", episodes=3, metrics=("ndtw",))
    return replace(small, model=DRONE, recurrent=RecurrentConfig(16), validation=validation, inflection_weight=1.9)


def small_resnets(folder):
    """Eyes whose colour network is four blocks with random weights."""
    from transformers import ResNetConfig, ResNetForImageClassification

    torch.manual_seed(0)
    ResNetForImageClassification(ResNetConfig(hidden_sizes=[8, 8, 8, 2048], depths=[1] * 4)).save_pretrained(folder)
    return Eyes("resnet", 16, 16, str(folder), "random")
