"""The episodes that a run trains and validates on, and the order in which it meets them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from gela_agent.encoders.frame_encoder import SeeingOptions
from gela_agent.initial_weights import InitialWeights
from gela_core.errors import InputError, require_choice
from gela_core.seeds import derive_seed
from gela_envs import Behaviour
from gela_envs.aerial.dataset import AerialDataset
from gela_envs.aerial.options import AerialOptions
from gela_envs.aerial.world import AerialWorld
from gela_envs.indoor.dataset import Dataset
from gela_envs.indoor.options import IndoorOptions
from gela_envs.tasks import Options, TaskWorld, listing, task_options
from gela_envs.text import Vocabulary
from gela_training.config.train import PretrainConfig, StageConfig, TrainConfig
from gela_training.data.collector import Job

_WORLD_SETTINGS = (
    *("data", "features", "mix_features", "simulator", "max_tokens", "truncation", "max_steps", "max_candidates"),
    *("teacher", "supervision"),
)


class Pool:
    """Some episodes of a world."""

    def __init__(self, world: TaskWorld, episodes: np.ndarray) -> None:
        self.world, self.episodes = world, episodes
        self._shuffled = (-1, episodes)  # the latest epoch's seed and order

    def draw(self, seed: int, first: int, count: int) -> list[int]:
        """A stretch of the endless sequence that holds every episode once per epoch, newly shuffled."""
        drawn: list[int] = []
        while len(drawn) < count:
            epoch, offset = divmod(first + len(drawn), len(self.episodes))
            if self._shuffled[0] != (epoch_seed := derive_seed(seed, epoch)):
                self._shuffled = epoch_seed, np.random.default_rng(epoch_seed).permutation(self.episodes)
            drawn += self._shuffled[1][offset : offset + count - len(drawn)].tolist()
        return drawn

    def job(self, episodes: list[int], behaviour: Behaviour, collisions: bool) -> Job:
        options = self.world.options
        chosen = replace(options, collisions=collisions) if isinstance(options, AerialOptions) else options
        return Job.of(self.world, episodes, behaviour, chosen)

    def teacher_job(self, episodes: list[int], behaviour: Behaviour, collisions: bool) -> Job:
        """In the air: the recorded flights, whoever labels later rounds. A long one keeps its STOP."""
        job = self.job(episodes, behaviour, collisions)
        if not (isinstance(self.world, AerialWorld) and isinstance(job.world, AerialOptions)):
            return job
        steps = job.world.max_steps or max(job.world.step_limit, self.world.longest_steps)
        return replace(job, world=replace(job.world, teacher="lag", max_steps=steps))

    def distinct_routes(self, episodes: list[int]) -> int:
        """How many of the teacher's trajectories the store keeps whole, at most."""
        return len(set(self.world.dataset.flights[episodes])) if isinstance(self.world, AerialWorld) else len(episodes)


@dataclass(frozen=True)
class Splits:
    training: list[Pool]  # the main split, then the extra one if there is one
    validation: Pool

    @classmethod
    def open(cls, config: TrainConfig, options: Options, splits: Sequence[str] = ()) -> "Splits":
        """Read and check all the data. `splits` stand in for the config's."""
        names = splits or [split for split in (config.split, config.extra_split) if split]
        worlds = [_labelled(replace(options, split=split)) for split in names]
        held_out = _held_out_scenes(worlds[0], config.validation.held_out_scenes)
        training = [Pool(world, np.flatnonzero(~_in_scenes(world, held_out))) for world in worlds]
        training[0] = Pool(worlds[0], _sample(training[0].episodes, config.episodes))
        split = names[0] if held_out else config.validation.split
        unmixed = replace(options, mix_features=None) if isinstance(options, IndoorOptions) else options
        judge = _labelled(replace(unmixed, split=split))
        for metric in config.validation.metrics:
            require_choice("validation metric", metric, judge.metric_names)
        episodes = np.flatnonzero(_in_scenes(judge, held_out)) if held_out else np.arange(len(judge.episode_ids))
        return cls(training, Pool(judge, _sample(episodes, config.validation.episodes)))


def open_splits(config: TrainConfig, initial: InitialWeights | None, device: str = "cpu") -> dict[str, Splits]:
    """Those of each stage, and under "" the run's own. `initial` is where the run's first weights come from."""
    from_store = {"dagger", *["imitation"] * config.imitation.from_store}
    if config.extra_split and config.active_stages.keys() <= from_store:
        raise InputError("The store holds only the main split, so no stage would draw from extra_split. Leave it out.")
    options = _options(config, initial, device)
    splits = {"": Splits.open(config, options)}
    for name, stage in config.active_stages.items():
        own, names = _stage_options(options, stage), stage.splits if isinstance(stage, PretrainConfig) else ()
        splits[name] = splits[""] if own == options and not names else Splits.open(config, own, names)
    return splits


def _options(config: TrainConfig, initial: InitialWeights | None, device: str) -> Options:
    settings = {name: getattr(config, name) for name in _WORLD_SETTINGS}
    settings |= asdict(config.flight) if config.task == "aerial" else {"observation": "indices"}
    options = replace(task_options(config.task, settings), tokenizer=_vocabulary(config, initial))
    return SeeingOptions.of(options, config.eyes, device) if isinstance(options, AerialOptions) else options


def _stage_options(options: Options, stage: StageConfig) -> Options:
    if isinstance(options, AerialOptions):
        if stage.features:
            raise InputError("The task aerial has no feature files. Leave the stage's `features` out.")
        return options
    if stage.features:
        options = replace(options, features=stage.features, mix_features=None)
    if isinstance(stage, PretrainConfig):
        return replace(
            options, mix_features=None, teacher="reference", max_tokens=stage.max_tokens or options.max_tokens
        )
    return options


def _vocabulary(config: TrainConfig, initial: InitialWeights | None) -> Vocabulary | None:
    if initial and initial.vocabulary:
        return initial.vocabulary
    if config.tokenizer != "train":
        return None if config.tokenizer is None else Vocabulary.load(config.tokenizer)
    if initial and initial.interface:  # its word table belongs to the ids of the files, not to a new vocabulary
        return None
    if config.task == "aerial":
        return Vocabulary.from_aerial_corpus(AerialDataset(config.data, config.split).texts)
    return Vocabulary.from_corpus(Dataset(config.task, config.data, config.split, config.supervision).texts)


def _sample(episodes: np.ndarray, size: int | None) -> np.ndarray:
    """The same whatever the run's seed."""
    return np.sort(np.random.default_rng(0).permutation(episodes)[:size])


def _labelled(options: Options) -> TaskWorld:
    world = listing(options)
    world.dataset.require_goals()
    return world


def _held_out_scenes(world: TaskWorld, count: int) -> set[str]:
    """The same scenes whatever the run's seed, so that runs can be compared."""
    scenes = sorted(set(world.episode_scenes), key=derive_seed)
    if count >= len(scenes):
        raise InputError(
            f"{world.dataset.path} has {len(scenes)} scenes, so {count} cannot be held out. "
            "Lower validation.held_out_scenes; with 0, validation.split is used."
        )
    return set(scenes[:count])


def _in_scenes(world: TaskWorld, scenes: set[str]) -> np.ndarray:
    return np.array([scene in scenes for scene in world.episode_scenes])
