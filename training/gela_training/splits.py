"""The episodes that a run trains and validates on, and the order in which it meets them."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from gela_agent import Interface
from gela_envs.indoor.dataset import Dataset
from gela_envs.indoor.options import IndoorOptions
from gela_envs.indoor.world import IndoorWorld, metric_names
from gela_envs.text import Vocabulary
from gela_sim_bridge.errors import InputError, require_choice
from gela_training.config import TrainConfig


def derive_seed(*parts: object) -> int:
    """All chance in a run is a function of its seed and the place, so resuming needs no generator's state."""
    words = [zlib.crc32(str(part).encode()) for part in parts]
    return int(np.random.SeedSequence(words).generate_state(1, np.uint64)[0] >> np.uint64(1))


class Pool:
    """Some episodes of a world."""

    def __init__(self, world: IndoorWorld, episodes: np.ndarray) -> None:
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


@dataclass(frozen=True)
class Splits:
    training: list[Pool]  # the main split, then the extra one if there is one
    validation: Pool

    @classmethod
    def open(cls, config: TrainConfig, inherited: Interface | None) -> "Splits":
        """Read and check all the data. `inherited` is that of the checkpoint that the run starts from."""
        options = _options(config, inherited)
        worlds = [_labelled(replace(options, split=split)) for split in (config.split, config.extra_split) if split]
        held_out = _held_out_scenes(worlds[0], config.validation.held_out_scenes)
        training = [Pool(world, np.flatnonzero(~_in_scenes(world, held_out))) for world in worlds]
        split = config.split if held_out else config.validation.split
        judge = _labelled(replace(options, split=split, mix_features=None))
        for metric in config.validation.metrics:
            require_choice("validation metric", metric, metric_names(judge.dataset))
        episodes = np.flatnonzero(_in_scenes(judge, held_out)) if held_out else np.arange(len(judge.episode_ids))
        sample = np.sort(np.random.default_rng(0).permutation(episodes)[: config.validation.episodes])
        return cls(training, Pool(judge, sample))


def _options(config: TrainConfig, inherited: Interface | None) -> IndoorOptions:
    options = IndoorOptions(
        task=config.task,
        data=config.data,
        features=config.features,
        mix_features=config.mix_features,
        observation="indices",
        max_tokens=config.max_tokens,
        truncation=config.truncation,
        max_steps=config.max_steps,
        max_candidates=config.max_candidates,
        teacher=config.teacher,
        supervision=config.supervision,
    )
    if inherited and inherited.vocabulary:
        return replace(options, tokenizer=inherited.vocabulary)
    if config.tokenizer != "train":
        return replace(options, tokenizer=None if config.tokenizer is None else Vocabulary.load(config.tokenizer))
    if inherited:  # its word table belongs to the ids of the files, not to a new vocabulary
        return options
    texts = Dataset(config.task, config.data, config.split, config.supervision).texts
    return replace(options, tokenizer=Vocabulary.from_corpus(texts))


def _labelled(options: IndoorOptions) -> IndoorWorld:
    world = IndoorWorld(options)
    if not world.labelled:
        raise InputError(f"{world.dataset.source.path} has no goals. Train and validate on labelled splits.")
    return world


def _held_out_scenes(world: IndoorWorld, count: int) -> set[str]:
    """The same scenes whatever the run's seed, so that runs can be compared."""
    scenes = sorted(set(world.episode_scenes), key=derive_seed)
    if count >= len(scenes):
        raise InputError(
            f"{world.dataset.source.path} has {len(scenes)} scenes, so {count} cannot be held out. "
            "Lower validation.held_out_scenes; with 0, validation.split is used."
        )
    return set(scenes[:count])


def _in_scenes(world: IndoorWorld, scenes: set[str]) -> np.ndarray:
    return np.array([scene in scenes for scene in world.episode_scenes])
