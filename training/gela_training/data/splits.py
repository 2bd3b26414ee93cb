"""The episodes that a run trains and validates on, and the order in which it meets them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from cachetools import LRUCache

from gela_core.errors import InputError, require_at_least, require_choice
from gela_core.seeds import derive_seed
from gela_core.settings import only_with
from gela_envs import Behaviour, World, WorldOptions
from gela_envs.contracts.world import require_goals
from gela_training.data.collector import Job

_TEXTS_CHECKED = 20
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ValidationConfig:
    """How the best checkpoint is chosen."""

    split: str = "val_seen"  # the split to score
    held_out_scenes: int = 0  # if positive, this many training scenes are kept out of training and used instead
    episodes: int | None = None  # a fixed random sample of this size; None is all
    # The checkpoint with the best sum is kept; one such as ne, where less is better, counts against it. A task that
    # lacks the default ones goes by its headline metric.
    metrics: tuple[str, ...] = ("sr", "spl")
    collisions: bool = only_with("collisions", True)  # whether they end the flights

    def __post_init__(self) -> None:
        require_at_least(0, held_out_scenes=self.held_out_scenes)
        require_at_least(1, episodes=self.episodes, metrics=len(self.metrics))


class Pool:
    """Some episodes of a world."""

    def __init__(self, world: World, episodes: np.ndarray) -> None:
        self.world = world
        self.episodes = episodes
        self._orders: LRUCache[int, np.ndarray] = LRUCache(1)  # the latest epoch's, by its seed

    @classmethod
    def without_held_out(cls, options: WorldOptions, held_out_scenes: int) -> "Pool":
        """Returns what a run on that split trains on."""
        world = _labelled(options)
        return cls(world, np.flatnonzero(~_in_scenes(world, _held_out_scenes(world, held_out_scenes))))

    def draw(self, seed: int, first: int, count: int) -> list[int]:
        """Returns a stretch of the endless sequence that holds every episode once per epoch, newly shuffled."""
        drawn: list[int] = []
        while len(drawn) < count:
            epoch, offset = divmod(first + len(drawn), len(self.episodes))
            epoch_seed = derive_seed(seed, epoch)
            if epoch_seed not in self._orders:
                self._orders[epoch_seed] = np.random.default_rng(epoch_seed).permutation(self.episodes)
            drawn += self._orders[epoch_seed][offset : offset + count - len(drawn)].tolist()
        return drawn

    def one_scene(self, seed: int) -> "Pool":
        """Returns the episodes in the scene of a random one."""
        scenes = self.world.episode_scenes[self.episodes]
        return Pool(self.world, self.episodes[scenes == np.random.default_rng(seed).choice(scenes)])

    def job(self, episodes: list[int], behaviour: Behaviour, collisions: bool) -> Job:
        return Job.of(self.world, episodes, behaviour, self.world.options.changed(collisions=collisions))

    def teacher_job(self, episodes: list[int], behaviour: Behaviour, collisions: bool) -> Job:
        job = self.job(episodes, behaviour, collisions)
        return replace(job, world=job.world.for_teacher(self.world))

    def distinct_routes(self, episodes: list[int]) -> int:
        """Returns how many of the teacher's trajectories the store keeps whole, at most."""
        routes = self.world.episode_routes
        return len(episodes) if routes is None else len(set(routes[episodes]))


@dataclass(frozen=True)
class Splits:
    training: list[Pool]  # the main split, then any others
    validation: Pool
    metrics: tuple[str, ...]  # that choose the best checkpoint

    @classmethod
    def open(
        cls, options: WorldOptions, names: Sequence[str], sample: int | None, validation: ValidationConfig
    ) -> "Splits":
        """Reads and checks all the data. `sample` is how many episodes of the first split to train on.

        Chosen scenes narrow every training split, and a list of episodes the first. Neither narrows the validation
        split, except for the scenes that a simulator is asked to show.
        """
        unlisted = replace(options, episode_ids=None)
        worlds = [_labelled(replace(options, split=names[0]))]
        worlds += [_with_vocabulary_of(worlds[0], replace(unlisted, split=split)) for split in names[1:]]
        held_out = _held_out_scenes(worlds[0], validation.held_out_scenes)
        training = [Pool(world, np.flatnonzero(~_in_scenes(world, held_out))) for world in worlds]
        training[0] = Pool(worlds[0], _sample(training[0].episodes, sample))
        scored_options = worlds[0].options if held_out else replace(options.for_task(), split=validation.split)
        scored = _with_vocabulary_of(worlds[0], scored_options.changed(mix_features=None))
        known_metrics = scored.metric_names
        scored.close()  # it may have begun an episode to find those out
        metrics = validation.metrics
        if metrics == ValidationConfig.metrics and not set(metrics) <= set(known_metrics):
            metrics = (options.task.headline,)
        for metric in metrics:
            require_choice("validation metric", metric, known_metrics)
        episodes = np.flatnonzero(_in_scenes(scored, held_out)) if held_out else np.arange(len(scored.episode_ids))
        return cls(training, Pool(scored, _sample(episodes, validation.episodes)), metrics)


def _sample(episodes: np.ndarray, size: int | None) -> np.ndarray:
    """Returns the same sample whatever the run's seed."""
    return np.sort(np.random.default_rng(0).permutation(episodes)[:size])


def _labelled(options: WorldOptions) -> World:
    world = options.listing()
    require_goals(world.labelled, world.source)
    return world


def _with_vocabulary_of(main: World, options: WorldOptions) -> World:
    """Returns a world that has the main one's token ids. Each built-in split of flights has a vocabulary of its own."""
    world = _labelled(options)
    if world.vocabulary == main.vocabulary:
        return world
    if unknown := main.vocabulary.unknown_words(" ".join((world.episode_texts or [])[:_TEXTS_CHECKED])):
        words = ", ".join(unknown[:3])
        _log.warning("%s has words that %s never uses, such as %s.", options.split, main.options.split, words)
    return _labelled(options.changed(tokenizer=main.vocabulary))


def _held_out_scenes(world: World, count: int) -> set[str]:
    """Returns the same scenes whatever the run's seed, so that runs can be compared."""
    scenes = sorted(set(world.episode_scenes), key=derive_seed)
    if count >= len(scenes):
        raise InputError(
            f"{world.source} has {len(scenes)} scenes, so {count} cannot be held out. "
            "Lower validation.held_out_scenes; with 0, validation.split is used."
        )
    return set(scenes[:count])


def _in_scenes(world: World, scenes: set[str]) -> np.ndarray:
    return np.array([scene in scenes for scene in world.episode_scenes])
