"""The episodes that a run trains and validates on, and the order in which it meets them."""

import zlib
from dataclasses import asdict, dataclass, replace

import numpy as np

from gela_agent import Interface
from gela_agent.aerial.eyes import SeeingOptions
from gela_envs import Behaviour
from gela_envs.aerial.dataset import AerialDataset
from gela_envs.aerial.options import AerialOptions
from gela_envs.aerial.world import AerialWorld
from gela_envs.indoor.dataset import Dataset
from gela_envs.indoor.options import IndoorOptions
from gela_envs.tasks import Options, TaskWorld, task_options
from gela_envs.text import Vocabulary
from gela_sim_bridge.errors import InputError, require_choice
from gela_training.collector import Job
from gela_training.config import TrainConfig

_WORLD_SETTINGS = (
    *("data", "features", "mix_features", "simulator", "max_tokens", "truncation", "max_steps", "max_candidates"),
    *("teacher", "supervision"),
)


def derive_seed(*parts: object) -> int:
    """All chance in a run is a function of its seed and the place, so resuming needs no generator's state."""
    words = [zlib.crc32(str(part).encode()) for part in parts]
    return int(np.random.SeedSequence(words).generate_state(1, np.uint64)[0] >> np.uint64(1))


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
    def open(cls, config: TrainConfig, inherited: Interface | None, device: str = "cpu") -> "Splits":
        """Read and check all the data. `inherited` is that of the checkpoint that the run starts from."""
        options = _options(config, inherited, device)
        worlds = [_labelled(replace(options, split=split)) for split in (config.split, config.extra_split) if split]
        held_out = _held_out_scenes(worlds[0], config.validation.held_out_scenes)
        training = [Pool(world, np.flatnonzero(~_in_scenes(world, held_out))) for world in worlds]
        split = config.split if held_out else config.validation.split
        unmixed = replace(options, mix_features=None) if isinstance(options, IndoorOptions) else options
        judge = _labelled(replace(unmixed, split=split))
        for metric in config.validation.metrics:
            require_choice("validation metric", metric, judge.metric_names)
        episodes = np.flatnonzero(_in_scenes(judge, held_out)) if held_out else np.arange(len(judge.episode_ids))
        sample = np.sort(np.random.default_rng(0).permutation(episodes)[: config.validation.episodes])
        return cls(training, Pool(judge, sample))


def _options(config: TrainConfig, inherited: Interface | None, device: str) -> Options:
    settings = {name: getattr(config, name) for name in _WORLD_SETTINGS}
    settings |= asdict(config.flight) if config.task == "aerial" else {"observation": "indices"}
    options = task_options(config.task, settings)
    options = replace(options, tokenizer=_vocabulary(config, inherited))
    return SeeingOptions.of(options, config.eyes, device) if isinstance(options, AerialOptions) else options


def _vocabulary(config: TrainConfig, inherited: Interface | None) -> Vocabulary | None:
    if inherited and inherited.vocabulary:
        return inherited.vocabulary
    if config.tokenizer != "train":
        return None if config.tokenizer is None else Vocabulary.load(config.tokenizer)
    if inherited:  # its word table belongs to the ids of the files, not to a new vocabulary
        return None
    if config.task == "aerial":
        return Vocabulary.from_aerial_corpus(AerialDataset(config.data, config.split).texts)
    return Vocabulary.from_corpus(Dataset(config.task, config.data, config.split, config.supervision).texts)


def _labelled(options: Options) -> TaskWorld:
    world = options.open()
    world.close()  # the learner's worlds only list episodes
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
