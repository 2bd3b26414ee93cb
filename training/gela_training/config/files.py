"""Config files, in TOML or YAML: a preset and what overrides it, and for a sweep its seeds and variants."""

import io
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_type_hints

import msgspec
import tomli_w
from ruamel.yaml import YAML

from gela_core.errors import InputError, require_choice
from gela_core.reading import require_version
from gela_core.settings import as_text, needed_option
from gela_envs import find_task
from gela_training.config.parsing import parse_config_file, require_usable_number
from gela_training.config.presets import PRESETS, preset
from gela_training.config.record import converted
from gela_training.config.stage_list import RUN_WIDE, NamedStages, name_stages, stage_keywords, unlisted_stages
from gela_training.config.train import SET_BY_TRAINER, TrainConfig, is_option, require_below_ceilings
from gela_training.migrations.configs import config_file_as_today
from gela_training.stages.stage import STAGES

VERSION = 2
SUFFIXES = (".toml", ".yaml", ".yml")
MOST_VARIANTS, MOST_RUNS, MOST_STAGES = 256, 1_000, 100  # of a file
Syntax = Literal["toml", "yaml"]
Settings = dict[str, Any]  # plain values and tables of them, by name
_NONE = "None"  # as the flags write it; TOML has no such value
_SCORING = {"analysis": bool, "labels": str, "sample": bool, "seed": int, "envs": int, "agents": int}


@dataclass(frozen=True)
class Variant:
    """One config, to be trained with each of some seeds."""

    name: str  # "" if there are no others
    config: TrainConfig
    seeds: tuple[int, ...] = ()  # if none, the config's
    scoring: Settings = field(default_factory=dict)  # keywords of `evaluate`, such as `split`
    chosen_stages: Collection[str] = field(default=(), compare=False)  # if its file lists them; no flag then adds one

    @property
    def run_seeds(self) -> tuple[int, ...]:
        return self.seeds or (self.config.seed,)


def read_config_file(path: Path, base: TrainConfig | None = None) -> tuple[str, list[Variant]]:
    """Returns its preset's name and its variants. A file that lists none is one variant without a name.

    `base` stands in for the preset.
    """
    shared = _settings(str(path), parse_config_file(path))
    version = shared.pop("version", None)
    if version is not None:
        require_version(path, "config file", version, VERSION)
        version = int(version)
    where = str(path)
    try:
        if "preset" not in shared:
            raise InputError(f"`preset` is missing. Begin with one of: {', '.join(PRESETS)}.")
        name = str(shared.pop("preset"))
        base = base or preset(name)
        known_stages = preset(name).named_stages | base.named_stages
        tables = _variant_tables(shared.pop("variants", {}))
        stages_vary = any("stages" in own for own in tables.values())
        variants = []
        for title, own in tables.items():
            where = f"{path}, variant {title!r}" if title else where
            settings = config_file_as_today(_merged(shared, own), version, base.task, base.policy, base.model.pointer)
            for_others = shared.keys() - own.keys() if stages_vary else set()
            variants.append(_variant(title, base, settings, known_stages, for_others))
            if sum(len(each.run_seeds) for each in variants) > MOST_RUNS:
                raise InputError(f"the seeds and variants make over {MOST_RUNS:,} runs. Divide the file.")
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    return name, variants


def config_text(name: str, variants: list[Variant], syntax: Syntax) -> str:
    """Returns the file that gives those variants, with every setting that they use."""
    recipes = {variant.name: _recipe(variant, preset(name)) for variant in variants}
    content = {"version": VERSION, "preset": name} | _take_shared(list(recipes.values()))
    if variants[0].name:
        content["variants"] = recipes
    if syntax == "toml":
        return tomli_w.dumps(content)
    text = io.StringIO()
    YAML().dump(content, text)
    return text.getvalue()


# Reading


def _table(name: str, value: Any) -> Settings:
    if not isinstance(value, dict | None):
        raise InputError(f"`{name}` must be a table of names and values.")
    return {str(key): each for key, each in (value or {}).items()}


def _settings(name: str, value: Any, depth: int = 0) -> Settings:
    """Returns a table with names as Python spells them. A dotted name stands for tables within each other."""
    found: Settings = {}
    for key, each in _table(name, value).items():
        first, _, rest = key.partition(".")
        inner = {rest: each} if rest else each
        if isinstance(inner, dict) and first != "variants" and depth < 2:
            inner = _settings(key, inner, depth + 1)
        found = _merged(found, {first.replace("-", "_"): inner})
    return found


def _merged(base: Settings, changes: Settings) -> Settings:
    merged = base | changes
    for key, table in changes.items():
        if isinstance(table, dict) and isinstance(base.get(key), dict):
            merged[key] = base[key] | table
    return merged


def _variant_tables(value: Any) -> dict[str, Settings]:
    """Returns each variant's own settings by its name."""
    tables = _table("variants", value)
    if len(tables) > MOST_VARIANTS:
        raise InputError(f"{len(tables):,} variants are over the limit of {MOST_VARIANTS}. Divide the file.")
    for title, table in tables.items():
        if not title:
            raise InputError("a variant needs a name.")
        for key in _table(title, table):
            if key.isdecimal():
                raise InputError(f'a name with a dot needs quotes: "{title}.{key}".')
    return {title: _settings(title, table) for title, table in tables.items()} or {"": {}}


def _variant(name: str, base: TrainConfig, settings: Settings, known: NamedStages, for_others: set[str]) -> Variant:
    """The tables named in `for_others` are shared with variants that have other stages, so they add none here."""
    settings = dict(settings)
    seeds = _value("seeds", settings.pop("seeds", ()), tuple[int, ...])
    if seeds and "seed" in settings:
        raise InputError("there are `seeds`, so `seed` would do nothing. Leave it out, or set `seeds`.")
    if "evaluate" in settings and not settings["evaluate"]:
        raise InputError('`evaluate` is empty. Give it a split, such as split = "val_unseen".')
    if "task" in settings:
        base = base.for_task(_value("task", settings.pop("task"), str))
    usual = base.world_options
    option_hints = {key: as_text(hint) for key, hint in get_type_hints(type(usual)).items() if key in usual.names()}
    scoring = _values("evaluate.", settings.pop("evaluate", {}), option_hints | _SCORING)

    chosen = _value("stages", settings.pop("stages", None), list[str] | None)
    if len(chosen or ()) > MOST_STAGES:
        raise InputError(f"`stages` lists {len(chosen):,}, over the limit of {MOST_STAGES}. List fewer.")
    listed = base.named_stages if chosen is None else name_stages(chosen, known)
    stages = listed | unlisted_stages(listed, known)
    changed_stages = {}
    for title in [title for title in stages if title in settings]:
        changed_stages[title] = _overridden(stages[title], settings.pop(title), f"{title}.")
        if chosen and title in for_others and title not in listed:
            changed_stages[title] = replace(changed_stages[title], steps=0)

    optional = {key: hint | None for key, hint in option_hints.items()}
    options = _values("flight.", settings.pop("flight", {}), {key: optional[key] for key in base.flight_options})
    options |= _values("", {key: settings.pop(key) for key in optional if key in settings}, optional)
    of_other_tasks = {key: _value(key, settings.pop(key), Any) for key in [*settings] if is_option(key, usual.task)}
    usual.task.options(**of_other_tasks)  # which refuses them, unless they are unset
    changes = stage_keywords(listed, changed_stages, is_chosen=chosen is not None)
    changes["options"] = {key: value for key, value in options.items() if value != getattr(usual, key)}
    config = _overridden(base, settings, "", [*optional, *stages], **changes)
    require_below_ceilings(config)
    find_task(config.task).options(**config.options)  # which checks them
    return Variant(name, config, seeds, scoring, chosen_stages=tuple(listed) if chosen else ())


def _overridden(base: Any, table: Any, prefix: str, also_known: Collection[str] = (), /, **changes: Any) -> Any:
    """Returns a dataclass with the table's fields set, and with `changes`. A slip may have meant one `also_known`."""
    hints = get_type_hints(type(base))
    names = [each.name for each in fields(base) if each.name not in changes]
    values = {}
    for key, value in _table(prefix.removesuffix("."), table).items():
        require_choice("setting", prefix + key, [prefix + each for each in (*names, *also_known)])
        if is_dataclass(hints[key]):
            values[key] = _overridden(getattr(base, key), value, f"{prefix}{key}.")
        else:
            values[key] = _value(prefix + key, value, as_text(hints[key]))
    return replace(base, **values, **changes)


def _values(prefix: str, table: Any, hints: Mapping[str, Any]) -> Settings:
    settings = _table(prefix.removesuffix("."), table)
    for key in settings:
        require_choice("setting", prefix + key, [prefix + each for each in hints])
    return {key: _value(prefix + key, value, hints[key]) for key, value in settings.items()}


def _value(name: str, value: Any, hint: Any) -> Any:
    try:
        typed = converted(None if value == _NONE else value, hint)
    except msgspec.ValidationError as error:
        raise InputError(f"`{name}`: {error}. Mend it.") from None
    for each in typed if isinstance(typed, tuple) else [typed]:  # a number may have been given as text
        require_usable_number(name, each)
    return typed


# Writing


def _recipe(variant: Variant, base: TrainConfig) -> Settings:
    """Returns every setting that the variant uses. A group that its task has no use for is left to the preset."""
    config = variant.config
    options = config.world_options
    recipe: Settings = {"task": config.task}
    recipe |= {name: getattr(options, name) for name in options.names() if name not in SET_BY_TRAINER}
    recipe |= asdict(config) | {"wrappers": config.wrappers} | _stage_tables(config)
    del recipe["options"]
    for each in fields(config):
        needed = needed_option(each)
        if needed and not options.task.has(needed) and getattr(config, each.name) == getattr(base, each.name):
            del recipe[each.name]
    if variant.seeds:
        del recipe["seed"]
        recipe["seeds"] = variant.seeds
    if variant.scoring:
        recipe["evaluate"] = variant.scoring
    return _plain(recipe)


def _stage_tables(config: TrainConfig) -> Settings:
    """Returns the list of the stages that run, a table for each, and what the run reads from those that do not."""
    listed = {}
    for place, (name, stage) in enumerate(config.named_stages.items()):
        # A stage that is skipped still counts in the name of a later one of its kind, and so in that one's seed.
        if any(each.steps and type(each) is type(stage) for each in config.stages[place:]):
            listed[name] = stage
    tables: Settings = {"stages": [STAGES.name_of(type(stage)) for stage in listed.values()]}
    tables |= {name: asdict(stage) for name, stage in listed.items()}
    for name, settings in run_wide_settings(config).items():
        tables.setdefault(name, settings)
    return tables


def run_wide_settings(config: TrainConfig) -> dict[str, Settings]:
    """Returns the settings that a run reads from a stage whether or not that has steps, by the stage's name."""
    found: dict[str, Settings] = {}
    if config.phrase_labels and find_task(config.task).has("phrase_labels"):
        found["pretrain"] = {"labels": config.phrase_labels}
    if any(stage.uses_store for stage in config.active_stages.values()):
        found["dagger"] = {key: getattr(config.store_settings, key) for key in RUN_WIDE["dagger"]}
    return found


def _take_shared(recipes: list[Settings], depth: int = 0) -> Settings:
    """Removes from the recipes what all of them have, and returns that."""
    shared = {}
    for key, value in list(recipes[0].items()):
        if all(key in each and each[key] == value for each in recipes):
            shared[key] = value
            for each in recipes:
                del each[key]
        elif depth == 0 and all(isinstance(each.get(key), dict) for each in recipes):
            shared[key] = _take_shared([each[key] for each in recipes], depth + 1)
    return {key: value for key, value in shared.items() if value != {}}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return _NONE if value is None else msgspec.to_builtins(value, enc_hook=str)
