"""Config files, in TOML or YAML: a preset and what overrides it, and for a sweep its seeds and variants."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_type_hints

import msgspec
import tomli_w
from ruamel.yaml import YAML

from gela_core.errors import InputError, require_choice
from gela_core.reading import require_version
from gela_core.settings import as_text
from gela_envs import find_task
from gela_training.config.ceilings import require_below_ceilings
from gela_training.config.parsing import parse_config_file, require_usable_number
from gela_training.config.presets import PRESETS, preset
from gela_training.config.train import TrainConfig, listed_stages, stage_name, with_stages

VERSION = 1
SUFFIXES = (".toml", ".yaml", ".yml")
MOST_VARIANTS, MOST_RUNS, MOST_STAGES = 256, 1_000, 100  # of a file
Syntax = Literal["toml", "yaml"]
_NONE = "None"  # as the flags write it; TOML has no such value
_SCORING = {"analysis": bool, "labels": str, "sample": bool, "seed": int, "envs": int, "agents": int}


@dataclass(frozen=True)
class Variant:
    """One config, to be trained with each of some seeds."""

    name: str  # "" if there are no others
    config: TrainConfig
    seeds: tuple[int, ...] = ()  # if none, the config's
    scoring: dict[str, Any] = field(default_factory=dict)  # keywords of `evaluate`, such as `split`


def read_config_file(path: Path, base: TrainConfig | None = None) -> tuple[str, list[Variant]]:
    """Its preset's name, and its variants. A file that lists none is one variant without a name.

    `base` stands in for the preset.
    """
    content = _settings(str(path), parse_config_file(path))
    require_version(path, "config file", content.pop("version", VERSION), VERSION)
    where = str(path)
    try:
        if "preset" not in content:
            raise InputError(f"`preset` is missing. Begin with one of: {', '.join(PRESETS)}.")
        name, listed = str(content.pop("preset")), _table("variants", content.pop("variants", {}))
        if len(listed) > MOST_VARIANTS:
            raise InputError(f"{len(listed):,} variants are over the limit of {MOST_VARIANTS}. Divide the file.")
        variants = []
        for title, changes in listed.items() or [("", {})]:
            where = f"{path}, variant {title!r}" if listed else where
            if listed and not title:
                raise InputError("a variant needs a name.")
            if dotted := next(filter(str.isdecimal, _table(title, changes)), None):
                raise InputError(f'a name with a dot needs quotes: "{title}.{dotted}".')
            variants.append(_variant(title, base or preset(name), _merged(content, _settings(title, changes))))
            _require_few_runs(variants)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    return name, variants


def config_text(name: str, variants: list[Variant], syntax: Syntax) -> str:
    """The file that gives those variants: the preset's name, and what differs from it."""
    base, content = preset(name), dict[str, Any](version=VERSION, preset=name)
    each = {variant.name: _overrides(base, variant) for variant in variants}
    first = each[variants[0].name]
    content |= {key: value for key, value in first.items() if all(other.get(key) == value for other in each.values())}
    if variants[0].name:
        content["variants"] = {
            title: {key: value for key, value in own.items() if key not in content} for title, own in each.items()
        }
    if syntax == "toml":
        return tomli_w.dumps(content)
    YAML().dump(content, text := io.StringIO())
    return text.getvalue()


# Reading


def _require_few_runs(variants: list[Variant]) -> None:
    if sum(len(each.seeds) or 1 for each in variants) > MOST_RUNS:
        raise InputError(f"the seeds and variants make over {MOST_RUNS:,} runs. Divide them among several files.")


def _table(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise InputError(f"`{name}` must be a table of names and values.")
    return {str(key): each for key, each in (value or {}).items()}


def _settings(name: str, value: Any, depth: int = 0) -> dict[str, Any]:
    """With names as Python spells them. A dotted one, as the flags have, stands for tables within each other."""
    found: dict[str, Any] = {}
    for key, each in _table(name, value).items():
        first, _, rest = key.replace("-", "_").partition(".")
        inner = {key.partition(".")[2]: each} if rest else each
        nested = isinstance(inner, dict) and first != "variants" and depth < 2
        found = _merged(found, {first: _settings(key, inner, depth + 1) if nested else inner})
    return found


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    both = (key for key in changes if isinstance(base.get(key), dict) and isinstance(changes[key], dict))
    return {**base, **changes, **{key: {**base[key], **changes[key]} for key in both}}


def _variant(name: str, base: TrainConfig, settings: dict[str, Any]) -> Variant:
    seeds = _value("seeds", settings.pop("seeds", ()), tuple[int, ...])
    if seeds and "seed" in settings:
        raise InputError("there are `seeds`, so `seed` would do nothing. Leave it out, or set `seeds`.")
    if "evaluate" in settings and not settings["evaluate"]:
        raise InputError('`evaluate` is empty. Give it a split, such as split = "val_unseen".')
    if "task" in settings:
        base = base.for_task(_value("task", settings.pop("task"), str))
    kind = find_task(base.task).Options
    options = {key: as_text(hint) for key, hint in get_type_hints(kind).items() if key in kind.names()}
    scoring = _values("evaluate.", _table("evaluate", settings.pop("evaluate", {})), options | _SCORING)
    if "replay_threads" in settings:
        settings["lanes"] = settings.pop("replay_threads")
    stage_names = _value("stages", settings.pop("stages", None), list[str] | None)
    if len(stage_names or ()) > MOST_STAGES:
        raise InputError(f"`stages` lists {len(stage_names):,}, over the limit of {MOST_STAGES}. List fewer.")
    stages = with_stages(base, stage_names)
    for title, stage in stages.items():
        if not isinstance(stage, str):
            stages[title] = _overridden(stage, _table(title, settings.pop(title, {})), f"{title}.")
    given = _table("options", settings.pop("options", {})) | {
        key: settings.pop(key) for key in options if key in settings
    }
    config = _overridden(base, settings, "", tuple(options), stages=tuple(stages.values()))
    optional = {key: hint | None for key, hint in options.items()}
    config = config.with_settings(**_values("", given, optional))
    require_below_ceilings(config)
    find_task(config.task).options(**config.settings)  # which checks them
    return Variant(name, config, seeds, scoring)


def _overridden(base: Any, settings: dict[str, Any], prefix: str, others: tuple[str, ...] = (), **more: Any) -> Any:
    """A dataclass with those of its fields changed. `others` are names that a misspelt one may have meant."""
    hints, names = get_type_hints(type(base)), [each.name for each in fields(base)]
    for key, value in settings.items():
        require_choice("setting", prefix + key, list(dict.fromkeys(prefix + each for each in (*names, *others))))
        if is_dataclass(hints[key]):
            more[key] = _overridden(getattr(base, key), _table(prefix + key, value), f"{prefix}{key}.")
        else:
            more[key] = _value(prefix + key, value, as_text(hints[key]))
    return replace(base, **more)


def _values(prefix: str, settings: dict[str, Any], hints: dict[str, Any]) -> dict[str, Any]:
    for key in settings:
        require_choice("setting", prefix + key, [prefix + each for each in hints])
    return {key: _value(prefix + key, value, hints[key]) for key, value in settings.items()}


def _value(name: str, value: Any, hint: Any) -> Any:
    try:
        converted = msgspec.convert(
            None if value == _NONE else value, hint, strict=False, dec_hook=lambda kind, it: kind(it)
        )
    except msgspec.ValidationError as error:
        raise InputError(f"`{name}`: {error}. Mend it.") from None
    for each in converted if isinstance(converted, tuple) else [converted]:  # a number may have been given as text
        require_usable_number(name, each)
    return converted


# Writing


def _overrides(base: TrainConfig, variant: Variant) -> dict[str, Any]:
    config, found = variant.config, dict[str, Any]()
    if config.task != base.task:
        base, found["task"] = base.for_task(str(config.task)), config.task
    found |= _changes(base, replace(config, stages=base.stages, options=base.options))
    if "lanes" in found:
        found["replay_threads"] = found.pop("lanes")
    names = (name for name in {**base.options, **config.options} if base.options.get(name) != config.options.get(name))
    found |= {name: _plain(config.options.get(name)) for name in names}
    stages = listed_stages(config.stages)
    if config.stages != base.stages:
        found["stages"] = list(map(stage_name, stages.values()))
    for name, begun in with_stages(base, found.get("stages")).items():
        if not isinstance(begun, str) and (changes := _changes(begun, stages[name])):
            found[name] = changes
    return found | {
        key: _plain(value) for key, value in (("seeds", variant.seeds), ("evaluate", variant.scoring)) if value
    }


def _changes(base: Any, changed: Any) -> dict[str, Any]:
    pairs = ((each.name, getattr(base, each.name), getattr(changed, each.name)) for each in fields(base))
    return {name: _changes(old, new) if is_dataclass(new) else _plain(new) for name, old, new in pairs if old != new}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return _NONE if value is None else msgspec.to_builtins(value, enc_hook=str)
