"""All that a run is made from besides its settings. It goes on, or borrows a store, only if that is the same."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from gela_agent import Policy
from gela_agent.checkpoint import frame_inputs, text_inputs
from gela_agent.registry import policy_class
from gela_core import InputError
from gela_core.cache import digest
from gela_core.identity.digests import Inputs, differing, digests_of, file_digest
from gela_core.identity.own_code import code_digests
from gela_core.identity.provenance import Start, file_role, latest_inputs, read_starts
from gela_envs import World, WorldOptions
from gela_envs.language.hub import model_digest
from gela_envs.language.vocabulary import Vocabulary
from gela_training.config.places import bert_model, placeless, placeless_options, without_paths
from gela_training.config.train import TrainConfig
from gela_training.data.describing import code_inputs, files_of_parts
from gela_training.data.splits import Splits
from gela_training.data.store import TrajectoryStore
from gela_training.data.world_content import (
    content_digests,
    files_named_in,
    is_on_running_simulator,
    option_files,
    unlisted_data,
)
from gela_training.runs.mirror import local_copy
from gela_training.runs.run import Run, find_checkpoint
from gela_training.stages.stage import STAGES, Stage

_STORE = "store"  # the role of one digest of all that the teacher's stored episodes depend on
_FIRST_WEIGHTS = "first weights"
_TOKENIZER = "tokenizer"
_log = logging.getLogger(__name__)


class _Role(NamedTuple):
    """What an input is to a run."""

    what: str
    stage: str = ""  # that must have begun for a change to matter
    is_features: bool = False

    @property
    def key(self) -> str:
        """Its name in a run's provenance."""
        return f"{self.stage}: {self.what}" if self.stage else self.what


class RunInputs:
    """The digests of a run's data, features, labels, pretrained models and first weights, and of the user's code."""

    def __init__(
        self, config: TrainConfig, splits: Mapping[str, Splits], stages: Mapping[str, Stage], policy: Policy
    ) -> None:
        world = splits[""].training[0].world
        wrappers = config.options.get("wrappers", ())
        self._listed = bool(world.files)  # a user's world need not list any
        self._storing_stage = _first_to_store(config)
        self._vocabulary = policy.interface.vocabulary
        self._files = _files_by_role(splits, stages)
        named = [*files_named_in(msgspec.to_builtins(policy.config)), *files_of_parts(wrappers)]
        self._files |= {_Role(file_role(path)): [path] for path in named}
        self._files |= {_Role(what): [path] for what, path in _first_weights(config).items()}

        of_run = frame_inputs(policy.interface) | text_inputs(policy.config, tuned_too=True)
        of_run |= code_inputs([config.task, config.policy, *wrappers, *world.options.own_parts])
        of_run |= _unlisted(world.options, self._listed)
        if not self._listed:
            of_run["training instructions"] = (_instructions_digest(world),)
        of_run |= {_STORE: _store_digests(config, splits)} | _beginnings(config)
        found = {role: sum(map(digests_of, paths), ()) for role, paths in self._files.items()}
        found |= {_Role(what): digests for what, digests in of_run.items()}
        for name, stage in config.active_stages.items():
            code = code_inputs([STAGES.name_of(type(stage)), *stage.objectives])
            found |= {_Role(what, name): digests for what, digests in code.items()}
        self._roles = {role.key: role for role in found}
        self.digests: Inputs = {role.key: digests for role, digests in found.items()}

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(path for paths in self._files.values() for path in paths))

    def require_as_in(self, run: Run, other_inputs: bool, anew: str, as_begun: bool = False) -> None:
        """Refuses to add to a run that was made from anything else. `anew` says how to begin another.

        With `other_inputs` only other features are refused, since stored episodes point into them. `as_begun` adds what
        a run needs only to begin, and another seed of it would read again: its first weights and its tokenizer.
        """
        recorded = self._recorded_by(run)
        if not as_begun:
            recorded.pop(_FIRST_WEIGHTS, None)
            recorded.pop(_TOKENIZER, None)
        steps_made, _ = run.progress()
        begun = {"", *steps_made, self._storing_stage if run.store.exists() else ""}
        changed = [self._roles[key] for key in differing(recorded, self.digests)]
        roles = [role for role in changed if role.stage in begun]
        for role in roles:
            if role.is_features:
                raise InputError(f"{self._change(role, run)} Give the file that it was trained on. {anew}")
        if roles and not other_inputs:
            on_purpose = "If the change is harmless, pass --other-inputs."
            raise InputError(f"{self._change(roles[0], run)} Put back what it had. {anew} {on_purpose}")
        for role in roles:
            _log.warning("%s Going on, as --other-inputs asks.", self._change(role, run))

    def _recorded_by(self, run: Run) -> Inputs:
        """Returns what the run read when it last started, and the first weights and the words that it began with."""
        here = run.provenance if run.provenance.exists() else local_copy(run.location, run.provenance.name)
        starts = read_starts(here)
        recorded = {} if starts and starts[-1].inputs else _from_config(run.read_config(), self._listed, starts)
        recorded |= latest_inputs(here, self.digests)
        recorded.pop(_STORE, None)  # it matters only to a run that borrows the store
        if starts and starts[0].inputs.get(_FIRST_WEIGHTS):
            recorded[_FIRST_WEIGHTS] = starts[0].inputs[_FIRST_WEIGHTS]
        recorded[_TOKENIZER] = (digest(self._vocabulary.content),) if self._vocabulary else ()
        return recorded

    def _change(self, role: _Role, run: Run) -> str:
        where = f" ({self._files[role][0]})" if role in self._files else ""
        return f"The content of the {role.what}{where} has changed since {run.location} read it."


def _store_digests(config: TrainConfig, splits: Mapping[str, Splits]) -> tuple[str, ...]:
    """Returns the teacher's episodes' one digest, or none if a notebook or a running simulator has a part in them."""
    name = _first_to_store(config)
    if not name:
        return ()
    world = splits[name].training[0].world
    wrappers = config.options.get("wrappers", ())
    code = code_digests([config.task, *wrappers, *world.options.own_parts])
    if is_on_running_simulator(world.options) or not all(code.values()):
        return ()
    eyes = getattr(world, "eyes", None)
    used_code = {module: digests[-1] for module, digests in code.items()}
    data = content_digests(world), None if world.files else _instructions_digest(world)
    opened = list(map(file_digest, files_of_parts(wrappers)))
    return (digest((data, used_code, opened, eyes and eyes.inputs)),)


def _first_weights(config: TrainConfig) -> dict[str, Path]:
    """Returns their checkpoint by its role, if it is still there."""
    if config.init and not bert_model(config.init):
        with suppress(InputError, OSError):
            return {_FIRST_WEIGHTS: find_checkpoint(config.init)}
    return {}


def _beginnings(config: TrainConfig) -> Inputs:
    """Returns the digests of the model or the tokenizer that it begins with, if those are still there."""
    with suppress(InputError, OSError):
        if model := bert_model(config.init):
            return {_FIRST_WEIGHTS: (model_digest(model),)}
        if not config.init and config.tokenizer not in (None, "train"):
            return {_TOKENIZER: (digest(Vocabulary.load(str(config.tokenizer)).content),)}
    return {}


def _first_to_store(config: TrainConfig) -> str:
    return next((name for name, stage in config.active_stages.items() if stage.uses_store), "")


def _unlisted(options: WorldOptions, listed: bool) -> Inputs:
    found = unlisted_data(options, listed)
    return {"task's data": (found,)} if found else {}


def _files_by_role(splits: Mapping[str, Splits], stages: Mapping[str, Stage]) -> dict[_Role, list[Path]]:
    files = defaultdict[_Role, list[Path]](list)

    def add(role: _Role, paths: Iterable[object]) -> None:
        for path in paths:
            if isinstance(path, Path) and path.is_file() and path not in files[role]:
                files[role].append(path)

    for name, split in splits.items():
        main, *extra = split.training
        pools = {"training": main, "validation": split.validation}
        pools |= {f"extra {number + 1} training": pool for number, pool in enumerate(extra)}
        for use, pool in pools.items():
            add(_Role(f"{use} episodes", name), [pool.world.source])
            for path in _other_files(pool.world):
                add(_Role(file_role(path)), [path])
        for option, path in option_files(main.world.options).items():
            add(_Role(option.replace("_", " "), name, is_features=option.endswith("features")), [path])
        add(_Role("features", name, is_features=True), getattr(main.world.features, "paths", ())[:1])
    for name, stage in stages.items():
        for path in stage.files:
            add(_Role(file_role(path), name), [path])
    return dict(files)


def _instructions_digest(world: World) -> str:
    return digest((list(world.episode_ids), list(world.episode_texts or ())))


def _other_files(world: World) -> list[Path]:
    """Returns the files that have no role of their own, and so are known by their names."""
    with_roles = {world.source, *option_files(world.options).values(), *getattr(world.features, "paths", ())[:1]}
    return [path for path in map(Path, world.files) if path not in with_roles]


def _from_config(stored: TrainConfig, listed: bool, starts: Sequence[Start]) -> Inputs:
    """Returns the digests of what a run's config names, for a run that recorded at most its files."""
    options = stored.world_options
    read = starts[0].files if starts else {}
    files = {name.replace("_", " "): path for name, path in option_files(options).items()} | _first_weights(stored)
    found = {role: (read[str(path)],) if str(path) in read else digests_of(path) for role, path in files.items()}
    found |= _beginnings(stored) | _unlisted(options, listed)
    with suppress(InputError):
        found |= stored.eyes.inputs if options.task.has("rgb_size") else {}
        found |= {} if stored.init else text_inputs(stored.model, tuned_too=True)
    return found


def lent_store(config: TrainConfig, splits: Mapping[str, Splits]) -> Path | None:
    """Returns the store of `dagger.teacher_run`, if its episodes can be shown to be those this run would collect."""
    location = config.store_settings.teacher_run
    if location is None:
        return None
    run = Run(location)
    anew = "Leave out dagger.teacher_run."
    theirs, ours = _teachers_settings(run.read_config()), _teachers_settings(config)
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            raise InputError(f"{location} has another `{name}`, so its teacher's episodes would differ. {anew}")
    if not TrajectoryStore(run.store).rounds:
        raise InputError(f"{location} has stored none of its teacher's episodes on this disk. {anew}")
    needed = _store_digests(config, splits)
    made_from = {start.inputs.get(_STORE) for start in read_starts(run.provenance)}
    if not needed or made_from != {needed}:
        doubt = "%s may have had other data, code, encoders or scenes, so the teacher's episodes are collected again."
        _log.warning(doubt, location)
        return None
    return run.store


def _teachers_settings(config: TrainConfig) -> dict[str, Any]:
    """Returns the settings that the teacher's stored episodes depend on, besides the vocabulary."""
    stage = next((each for each in config.active_stages.values() if each.uses_store), config.store_settings)
    return placeless_options(stage.world_options(config.world_options)) | {
        "task": config.task,
        "policy": policy_class(config.policy).keeps_map,
        "eyes": placeless(config)["eyes"],
        "pretrain.labels": without_paths(config.phrase_labels),
        "collisions": stage.collisions,
    }
