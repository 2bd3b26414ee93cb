"""What programs may rely on. public.txt only ever gains lines: one that goes, or loses a word, breaks someone."""

import inspect
import re
import tomllib
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec, load_env_creator

from gela_agent import Decisions
from gela_cli import data, main
from gela_envs import find_task
from gela_training.config.presets import PRESETS
from gela_training.runs.run import Run

PACKAGES = ("gela_sim_bridge", "gela_sim_bridge.policy", "gela_envs", "gela_agent", "gela_training")
TRAINED = ("r2r-cpu", "cvdn-cpu", "reverie-cpu", "rxr-cpu", "aerial-cpu", "aerial-lag")
SUBCOMMANDS = {"data": data.VERBS, "eval": ("", "chat:MODEL"), "features": ("images", "captions"), "train": TRAINED}
# No help lists these, so a test below uses them.
UNLISTED = ("R2R-v0 supervision", "gela train --lanes", "gela train --model.no-backtrack")
METHODS = {
    "Agent": "act",
    "ChatAgent": "__init__ act close paid_tokens",
    "Decisions": "acting outputs",
    "Evaluation": "film not_flown write",
    "Objective": "losses",
    "Policy": "__init__ Config act attach device reads_text replay step tensor tokens",
    "Replay": "batch_steps joined logits output target where_acted",
    "Stage": "__init__ batches imitation load_state_dict own_episodes state_dict teacher_episodes",
    "StageConfig": "build",
    "Subset": "__init__",
    "Task": "Options baselines cause causes defaults headline metrics name open options paths published read_results "
    "splits write_results",
    "TaskEnv": "__init__",
    "TaskVectorEnv": "__init__",
    "WorldOptions": "open",
    "WorldWrapper": "__init__",
    "PolicyClient": "__init__ act close episode",
    "TrainConfig": "with_settings",
    "Trajectory": "decisions from_bytes states to_bytes",
    "World": "answer close describe episode_ids episode_scenes episode_texts files find instruction labelled observe "
    "picture route score start step targets teach",
}
INTERNAL = ("StageSetup.cores", "StageSetup.rounds", "StageSetup.splits", "StepContext.collectors")  # they may change
PINNED = Path(__file__).with_name("public.txt")


def signature(function):
    if not inspect.isfunction(function):
        return ""
    listed = (each for each in inspect.signature(function).parameters.values() if each.name != "self")
    return f"({', '.join(each.name + '=' * (each.default is not each.empty) for each in listed)})"


def members(kind):
    """Its fields, and the methods that users call or write."""
    if issubclass(kind, Enum):
        return list(kind.__members__)
    held = [field.name for field in fields(kind)] if is_dataclass(kind) else getattr(kind, "__match_args__", ())
    return [name for name in held if name[0] != "_" and f"{kind.__name__}.{name}" not in INTERNAL] + METHODS.get(
        kind.__name__, ""
    ).split()


def names():
    for package in PACKAGES:
        for name in import_module(package).__all__:
            found = getattr(import_module(package), name)
            yield f"{package}.{name}{signature(found)}"
            for member in members(found) if inspect.isclass(found) else ():
                held = getattr(found, member) if member in METHODS.get(name, "").split() else None
                yield f"{package}.{name}.{member}{signature(held)}"


def environments():
    for name, spec in gym.registry.items():
        if str(spec.entry_point).startswith("gela_envs"):
            yield from (
                f"{name} {option}" for option in find_task(load_env_creator(spec.entry_point).TASK).Options.names()
            )


def commands(capsys):
    yield from (f"preset {name}" for name in PRESETS)
    for verb in main.VERBS:
        for words in [[verb, *each.split()] for each in SUBCOMMANDS.get(verb, ())] or [[verb]]:
            with suppress(SystemExit):
                main.main([*words, "--help"])
            yield (command := f"gela {verb if verb == 'train' else ' '.join(words)}")
            shown = re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)
            flags = re.findall(r"(?m)^[│ ] (--\w[\w.-]*)", shown)
            assert (len(flags), "no-no-" in shown, "Config(" in shown) == (len(set(flags)), False, False), words
            assert flags or verb == "keys"
            yield from (f"{command} {flag}" for flag in flags)


def still_callable(line):
    """Whether a function takes every call that an earlier signature did, having gained only defaults and keywords."""
    name, is_function, listed = line.removesuffix(")").partition("(")
    if not is_function:
        return False
    old, new = listed.split(", "), inspect.signature(resolve_name(name)).parameters
    begins_alike = [each.removesuffix("=") for each in old] == [
        each for each in new if each not in ("self", *added(old, new))
    ]
    optional = (new[each] for each in (*added(old, new), *(each[:-1] for each in old if each.endswith("="))))
    by_keyword = all(new[each].kind == new[each].KEYWORD_ONLY for each in added(old, new))
    return begins_alike and by_keyword and all(each.default is not each.empty for each in optional)


def added(old, new):
    return [each for each in new if each != "self" and each not in old and f"{each}=" not in old]


def test_an_earlier_signature_holds_only_while_every_call_to_it_works():
    assert still_callable("gela_training.train(config, out, resume, stop_after=)")
    for broken in (
        "out, config, resume=, stop_after=",
        "config, out=, resume=, stop_after=",
        "config, out, stop_after=",
    ):
        assert not still_callable(f"gela_training.train({broken})")


def test_names_arguments_and_flags_are_the_pinned_ones(capsys, tmp_path):
    found, pinned = {*names(), *environments(), *commands(capsys), *UNLISTED}, PINNED.read_text().splitlines()
    found = sorted(found | set(filter(still_callable, set(pinned) - found)))
    (tmp_path / PINNED.name).write_text("\n".join(found) + "\n")
    assert not set(pinned) - set(found), "These were released, so they must keep working."
    assert not set(found) - set(pinned), f"If these are meant to be public for good, copy {tmp_path / PINNED.name}."


def test_what_programs_may_have_kept_of_an_environment_or_a_policys_answer():
    saved = {"id": "R2R-v0", "entry_point": "gela_envs.indoor.env:R2REnv", "kwargs": {"split": "val_seen"}}
    spec = EnvSpec(**saved, vector_entry_point="gela_envs.indoor.env:R2RVectorEnv")
    assert gym.make(spec).unwrapped.episode_ids[0] == gym.make_vec(spec, 2).episode_ids[0]
    logits, values, barred, side_losses = answer = Decisions(1, 2, outputs={"more": 3})._replace(barred=4)
    assert (logits, values, barred, side_losses, answer.outputs) == (1, 2, 4, None, {"more": 3})


@pytest.mark.slow
def test_what_no_help_lists_is_still_taken(gela, tmp_path):
    assert gym.make("gela_envs:R2R-v0", supervision=None).reset()
    assert gela("train", "houses-demo", "--lanes", "3", "--envs", "0", "--stop-after", "0", "--out", tmp_path)[0] == 0
    assert Run(tmp_path).read_config().lanes == 3
    for name in ("r2r-cpu", "r2r-map-cpu"):
        for flag, value in {"no-backtrack": True, "no-no-backtrack": False, "backtrack": False}.items():
            printed = tomllib.loads(gela("train", name, f"--model.{flag}", "--print-config")[1])
            assert printed.get("model", {}).get("no_backtrack", PRESETS[name]().model.no_backtrack) is value
