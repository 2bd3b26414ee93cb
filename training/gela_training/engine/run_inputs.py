"""All that a run is made from besides its settings, and the refusal to go on with something else."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from gela_agent import Policy
from gela_agent.checkpoint import frame_inputs, text_inputs
from gela_core import InputError
from gela_core.cache import digest
from gela_core.identity.digests import Inputs, differing, digests_of, file_digest
from gela_core.identity.own_code import code_digests
from gela_core.identity.provenance import Start, file_role, latest_inputs, read_starts
from gela_envs import World, WorldOptions
from gela_envs.language.hub import model_digest
from gela_envs.language.vocabulary import Vocabulary
from gela_training.config.places import bert_model
from gela_training.config.train import TrainConfig
from gela_training.data.splits import Splits
from gela_training.data.world_content import (
    content_digests,
    files_named_in,
    is_on_running_simulator,
    option_files,
    unlisted_data,
)
from gela_training.engine.part_inputs import code_inputs, files_of_parts
from gela_training.runs.mirror import local_copy
from gela_training.runs.run import Run, find_checkpoint
from gela_training.stages.stage import STAGES, Stage

STORE = "store"  # the role of one digest of all that the teacher's stored episodes depend on
_FIRST_WEIGHTS = "first weights"
_TOKENIZER = "tokenizer"
_OF_STAGE = ": "  # after a stage's name, in the roles that matter only once it has begun


class RunInputs:
    """The digests of a run's data, features, labels, pretrained models and first weights, and of the user's code."""

    def __init__(
        self, config: TrainConfig, splits: Mapping[str, Splits], stages: Mapping[str, Stage], policy: Policy
    ) -> None:
        self._files = _files_by_role(splits, stages)
        self._storing, self._words = _first_to_store(config), policy.interface.vocabulary
        named = [*files_named_in(msgspec.to_builtins(policy.config)), *files_of_parts(config.wrappers)]
        self._files |= {file_role(path): [path] for path in named}
        self._files |= {role: [path] for role, path in _first_weights(config).items()}
        self.digests: Inputs = {role: sum(map(digests_of, paths), ()) for role, paths in self._files.items()}
        self.digests |= frame_inputs(policy.interface) | text_inputs(policy.config, tuned_too=True) | _code(config)
        world = splits[""].training[0].world
        self._listed = bool(world.files)  # a user's world need not list any
        self.digests |= _unlisted(world.options, self._listed)
        if not self._listed:
            self.digests["training instructions"] = (_instructions_digest(world),)
        self.digests[STORE] = store_digests(config, splits)
        self.digests |= _beginnings(config)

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
        begun = {"", *run.progress()[0], self._storing if run.store.exists() else ""}
        roles = [role for role in differing(recorded, self.digests) if role.rpartition(_OF_STAGE)[0] in begun]
        for role in roles:
            if role.endswith("features"):
                raise InputError(f"{self._change(role, run)} Give the file that it was trained on. {anew}")
        if roles and not other_inputs:
            on_purpose = "If the change is harmless, pass --other-inputs."
            raise InputError(f"{self._change(roles[0], run)} Put back what it had. {anew} {on_purpose}")
        for role in roles:
            logging.getLogger(__name__).warning("%s Going on, as --other-inputs asks.", self._change(role, run))

    def _recorded_by(self, run: Run) -> Inputs:
        """Returns what the run read when it last started, and the first weights and the words that it began with."""
        here = run.provenance if run.provenance.exists() else local_copy(run.location, run.provenance.name)
        starts = read_starts(here)
        recorded = {} if starts and starts[-1].inputs else _from_config(run.read_config(), self._listed, starts)
        recorded |= latest_inputs(here, self.digests)
        recorded.pop(STORE, None)  # it matters only to a run that borrows the store
        if starts and starts[0].inputs.get(_FIRST_WEIGHTS):
            recorded[_FIRST_WEIGHTS] = starts[0].inputs[_FIRST_WEIGHTS]
        recorded[_TOKENIZER] = (digest(self._words.content),) if self._words else ()
        return recorded

    def _change(self, role: str, run: Run) -> str:
        where = f" ({self._files[role][0]})" if role in self._files else ""
        return f"The content of the {role.rpartition(_OF_STAGE)[2]}{where} has changed since {run.location} read it."


def store_digests(config: TrainConfig, splits: Mapping[str, Splits]) -> tuple[str, ...]:
    """Returns one digest, or none if a notebook's code or a running simulator has a part in those episodes."""
    if not (name := _first_to_store(config)):
        return ()
    world, code = splits[name].training[0].world, code_digests([config.task, *config.wrappers])
    if is_on_running_simulator(world.options) or not all(code.values()):
        return ()
    eyes = getattr(world, "eyes", None)
    used_code = {module: digests[-1] for module, digests in code.items()}
    data = content_digests(world), None if world.files else _instructions_digest(world)
    opened = list(map(file_digest, files_of_parts(config.wrappers)))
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
    return {"task's data": (found,)} if (found := unlisted_data(options, listed)) else {}


def _files_by_role(splits: Mapping[str, Splits], stages: Mapping[str, Stage]) -> dict[str, list[Path]]:
    files = defaultdict[str, list[Path]](list)

    def add(role: str, paths: Iterable[object]) -> None:
        for path in paths:
            if isinstance(path, Path) and path.is_file() and path not in files[role]:
                files[role].append(path)

    for name, split in splits.items():
        prefix = name + _OF_STAGE if name else ""
        main, *extra = split.training
        pools = {"training": main, "validation": split.validation}
        pools |= {f"extra {number + 1} training": pool for number, pool in enumerate(extra)}
        for use, pool in pools.items():
            add(f"{prefix}{use} episodes", [pool.world.source])
            for path in _other_files(pool.world):
                add(file_role(path), [path])
        for option, path in option_files(main.world.options).items():
            add(prefix + option.replace("_", " "), [path])
        add(f"{prefix}features", getattr(main.world.features, "paths", ())[:1])
    for name, stage in stages.items():
        for path in stage.files:
            add(name + _OF_STAGE + file_role(path), [path])
    return dict(files)


def _instructions_digest(world: World) -> str:
    return digest((list(world.episode_ids), list(world.episode_texts or ())))


def _other_files(world: World) -> list[Path]:
    """Returns those that have no role of their own, and so are known by their names."""
    with_roles = {world.source, *option_files(world.options).values(), *getattr(world.features, "paths", ())[:1]}
    return [path for path in map(Path, world.files) if path not in with_roles]


def _code(config: TrainConfig) -> Inputs:
    inputs = code_inputs([config.task, config.policy, *config.wrappers])
    for name, stage in config.active_stages.items():
        own = code_inputs([STAGES.name_of(type(stage)), *stage.objectives])
        inputs |= {name + _OF_STAGE + role: digests for role, digests in own.items()}
    return inputs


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
