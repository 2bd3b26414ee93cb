"""What programs may rely on. public.txt only ever gains lines: one that goes, or loses a word, breaks someone."""

import inspect
import re
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from importlib import import_module
from pathlib import Path

import gymnasium as gym

from gela_cli import data, main
from gela_envs.aerial.options import AerialOptions
from gela_envs.indoor.options import IndoorOptions
from gela_training.config.presets import PRESETS

PACKAGES = ("gela_sim_bridge", "gela_sim_bridge.policy", "gela_envs", "gela_agent", "gela_training")
SUBCOMMANDS = {"data": data.VERBS, "features": ("images", "captions"), "train": ("r2r-cpu", "aerial-cpu", "aerial-lag")}
METHODS = {
    "Agent": "act",
    "Evaluation": "film not_flown write",
    "Policy": "__init__ Config act attach device replay step tensor tokens",
    "PolicyClient": "__init__ act close episode",
    "Trajectory": "decisions from_bytes states to_bytes",
    "World": "close describe episode_ids episode_scenes find observe picture route score start step teach",
}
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
    return [name for name in held if name[0] != "_"] + METHODS.get(kind.__name__, "").split()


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
            options = AerialOptions if "Aerial" in name else IndoorOptions
            yield from (f"{name} {field.name}" for field in fields(options) if field.name != "task")


def commands(capsys):
    yield from (f"preset {name}" for name in PRESETS)
    for verb in main.VERBS:
        for words in [[verb, each] for each in SUBCOMMANDS.get(verb, ())] or [[verb]]:
            with suppress(SystemExit):
                main.main([*words, "--help"])
            yield (command := f"gela {verb if verb == 'train' else ' '.join(words)}")
            flags = re.findall(r"(?m)^[│ ] (--\w[\w.-]*)", re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out))
            assert flags or verb == "keys"
            yield from (f"{command} {flag}" for flag in flags)


def test_names_arguments_and_flags_are_the_pinned_ones(capsys, tmp_path):
    found, pinned = sorted({*names(), *environments(), *commands(capsys)}), PINNED.read_text().splitlines()
    (tmp_path / PINNED.name).write_text("\n".join(found) + "\n")
    assert not set(pinned) - set(found), "These were released, so they must keep working."
    assert not set(found) - set(pinned), f"If these are meant to be public for good, copy {tmp_path / PINNED.name}."
