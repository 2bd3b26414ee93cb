"""The configs of runs and sweeps, and the config files, that earlier releases wrote or read."""

from typing import Any

import msgspec

from gela_agent import Eyes
from gela_agent.migrations.checkpoints import eyes_as_today, model_as_today
from gela_envs import find_task

# Before version 4, a run's config had a field for each of these stages, and for each of these options of the task.
_SLOTS = ("pretrain", "align", "imitation", "dagger", "spoken", "interactive", "rl")
_OPTION_FIELDS = ["data", "features", "mix_features", "simulator", "split", "tokenizer", "max_tokens", "truncation"]
_OPTION_FIELDS += ["max_steps", "max_candidates", "teacher", "supervision", "wrappers"]
_UNSET = {"split": "train", "truncation": "keep_ends", "wrappers": []}  # the others' was None
_Table = dict[str, Any]


class _ConfigWithSlots(msgspec.Struct):
    task: str = "r2r"
    policy: str = "gela"
    model: _Table = {}
    eyes: Eyes = Eyes()
    stages: tuple[str | _Table, ...] = _SLOTS
    flight: _Table = {}
    options: _Table = {}
    lanes: int = 1


def run_config_as_today(stored: _Table, version: int) -> _Table:
    """Returns the config of a run or of a sweep's plan, as JSON of version 4. Raises `msgspec.ValidationError`."""
    if version >= 4:
        return stored
    old = msgspec.convert(stored, _ConfigWithSlots)
    task = find_task(old.task)
    config = {name: value for name, value in stored.items() if name not in (*_SLOTS, *_OPTION_FIELDS)}
    config["policy"], config["model"] = model_as_today(old.policy, old.model, is_drone=task.has("rgb_size"))
    config["replay_threads"] = old.lanes
    if version < 3 and task.has("rgb_size"):
        config["eyes"] = msgspec.to_builtins(eyes_as_today(old.eyes))

    options = {name: stored[name] for name in _OPTION_FIELDS if stored.get(name) not in (None, _UNSET.get(name))}
    if task.has("plan_round_obstacles"):  # no other task read `flight`
        options |= old.flight
    if version == 1 and task.has("reward"):  # there was no other then
        options["reward"] = "hamt"
    config["options"] = options | old.options

    slots = {name: msgspec.convert(stored.get(name, {}), _Table) for name in _SLOTS}
    stages = [
        {"stage": each, "settings": slots.get(each, {})} if isinstance(each, str) else each for each in old.stages
    ]
    for name in ("pretrain", "dagger"):  # a run read its labels and its store's size there, whether listed or not
        if slots[name] and name not in old.stages:
            stages.append({"stage": name, "settings": slots[name] | {"steps": 0}})
    return config | {"stages": stages}


def config_file_as_today(stored: _Table, version: int | None, task: str, policy: str, has_pointer: bool) -> _Table:
    """Returns the settings of one variant of a config file, as version 2 has them.

    A file that gives no version may be of any. `task`, `policy` and `has_pointer` are its preset's.
    """
    if version == 2:
        return stored
    settings = dict(stored)
    if "lanes" in settings:
        lanes = settings.pop("lanes")
        settings.setdefault("replay_threads", lanes)
    if isinstance(settings.get("options"), dict):
        settings = settings.pop("options") | settings
    if isinstance(settings.get("model"), dict):
        model = {"pointer": has_pointer} | settings["model"]
        is_drone = find_task(str(settings.get("task", task))).has("rgb_size")
        settings["policy"], settings["model"] = model_as_today(settings.get("policy", policy), model, is_drone)
    listed = settings.get("stages")
    for name in _SLOTS:
        if isinstance(listed, list) and isinstance(settings.get(name), dict):
            for number in range(2, listed.count(name) + 1):  # repeats had no tables of their own
                settings.setdefault(f"{name}_{number}", settings[name])
            if version == 1 and name not in listed:  # its steps were not made
                settings[name] = settings[name] | {"steps": 0}
    return settings
