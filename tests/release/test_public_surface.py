"""What programs may rely on: the names, arguments and flags that the manual teaches.

public.txt lists them. A line leaves it only with an upgrade step in CHANGELOG.md, and not when the manual is cut.
"""

import inspect
import re
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from gela_cli import data, main
from gela_envs import find_task
from gela_envs.task import built_in_tasks
from gela_training import TrainConfig
from gela_training.config.presets import PRESETS
from gela_training.stages.stage import STAGES

PACKAGES = ("gela_sim_bridge", "gela_sim_bridge.policy", "gela_envs", "gela_agent", "gela_training")
TRAINED = ("r2r-cpu", "cvdn-cpu", "reverie-cpu", "rxr-cpu", "aerial-cpu", "aerial-lag")
SUBCOMMANDS = {"data": data.VERBS, "eval": ("", "chat:MODEL"), "features": ("images", "captions"), "train": TRAINED}
METHODS = {
    "Agent": "act",
    "ChatAgent": "__init__ act close paid_tokens",
    "Decisions": "acting outputs",
    "Evaluation": "film not_flown write",
    "Objective": "losses",
    "Policy": "__init__ Config act attach device reads_text replay step tensor tokens",
    "Replay": "batch_steps joined logits output target where_acted",
    "Simulator": "__init__ capture close files has_signs occupancy showable signs",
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
    "TrainConfig": "with_settings with_stage",
    "Trajectory": "decisions from_bytes states to_bytes",
    "World": "answer close describe episode_ids episode_scenes episode_texts files find instruction labelled observe "
    "picture route score start step targets teach",
}
INTERNAL = ("StageSetup.cores", "StageSetup.rounds", "StageSetup.splits", "StepContext.collectors")  # they may change
ROOT = Path(__file__).parents[2]
PINNED = Path(__file__).with_name("public.txt")


def taught_words():
    """The names and flags in the manual's code, and in the examples. A flag also teaches the field that it sets."""
    pages = [path for path in ROOT.glob("docs/**/*.md") if path.stem not in ("architecture", "development")]
    code = [path.read_text("utf-8") for path in ROOT.glob("examples/*.py")]
    for path in [ROOT / "README.md", *pages]:
        code += re.findall(r"(?s)```.*?```|`[^`]+`", path.read_text("utf-8"))
    flags = re.findall(r"--\w[\w.-]*\w", " ".join(code))
    fields_set = [re.split(r"--|\.", flag)[-1].removeprefix("no-").replace("-", "_") for flag in flags]
    return {*re.findall(r"\w+", " ".join(code)), *flags, *fields_set, "__init__"}


TAUGHT = taught_words()


def is_taught(flag):
    """Either form of a switch teaches both."""
    switched_off = re.sub(r"([\w-]+)$", r"no-\1", flag.removeprefix("--"))
    return flag in TAUGHT or f"--{switched_off}" in TAUGHT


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
    if kind is TrainConfig:  # each stage and each option is a keyword and an attribute
        held = [*held, *STAGES.built_in, *{name for task in built_in_tasks() for name in task.Options.names()}]
    own_fields = [name for name in held if f"{kind.__name__}.{name}" not in INTERNAL]
    return own_fields + METHODS.get(kind.__name__, "").split()


def names():
    """Yields each line that public.txt could have, and whether the manual teaches it. So do the next two."""
    for package in PACKAGES:
        for name in import_module(package).__all__:
            found = getattr(import_module(package), name)
            yield f"{package}.{name}{signature(found)}", True
            for member in members(found) if inspect.isclass(found) else ():
                held = getattr(found, member) if member in METHODS.get(name, "").split() else None
                yield f"{package}.{name}.{member}{signature(held)}", issubclass(found, Enum) or member in TAUGHT


def environments():
    for name, spec in gym.registry.items():
        if str(spec.entry_point).startswith("gela_envs"):
            options = find_task(load_env_creator(spec.entry_point).TASK).Options.names()
            yield from ((f"{name} {option}", option in TAUGHT) for option in options)


def commands(capsys):
    yield from ((f"preset {name}", True) for name in PRESETS)
    for verb in main.VERBS:
        for words in [[verb, *each.split()] for each in SUBCOMMANDS.get(verb, ())] or [[verb]]:
            with suppress(SystemExit):
                main.main([*words, "--help-all" if verb == "train" else "--help"])
            command = f"gela {verb if verb == 'train' else ' '.join(words)}"
            yield command, True
            shown = re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)
            flags = re.findall(r"(?m)^[│ ] (--\w[\w.-]*)", shown)
            assert (len(flags), "no-no-" in shown, "Config(" in shown) == (len(set(flags)), False, False), words
            assert flags or verb == "keys"
            yield from ((f"{command} {flag}", is_taught(flag)) for flag in flags)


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


def test_every_exported_name_is_taught():
    exported = [name for package in PACKAGES for name in import_module(package).__all__]
    assert [name for name in exported if name not in TAUGHT] == []


def test_names_arguments_and_flags_are_the_pinned_ones(capsys, tmp_path):
    existing = dict([*names(), *environments(), *commands(capsys)])
    taught = {line for line, is_in_manual in existing.items() if is_in_manual}
    pinned = set(PINNED.read_text().splitlines())
    working = {line for line in pinned if line in existing or still_callable(line)}
    (tmp_path / PINNED.name).write_text("\n".join(sorted(taught | working)) + "\n")
    assert not pinned - working, "These were released, so they must keep working."
    assert not taught - pinned, f"If these are meant to be public for good, copy {tmp_path / PINNED.name}."


def test_a_saved_environment_spec_still_opens():
    saved = {"id": "R2R-v0", "entry_point": "gela_envs.indoor.env:R2REnv", "kwargs": {"split": "val_seen"}}
    spec = EnvSpec(**saved, vector_entry_point="gela_envs.indoor.env:R2RVectorEnv")
    assert gym.make(spec).unwrapped.episode_ids[0] == gym.make_vec(spec, 2).episode_ids[0]
