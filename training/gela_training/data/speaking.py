"""New episodes that a speaker writes, of which a follower may keep those that it can follow, as in SRDF."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch

from gela_agent import Policy
from gela_agent.speaker.speaking import Speaking
from gela_core.errors import InputError, require_at_least, require_between
from gela_core.files import write_json
from gela_core.progress import tracked
from gela_envs import Behaviour, Trajectory, WorldOptions, rollout
from gela_envs.indoor.tasks.new_paths import new_paths, path_ends
from gela_envs.indoor.tasks.r2r import R2R, R2RPath
from gela_training.data.collector import AGENTS_ALONE, Collects, Job
from gela_training.data.splits import Pool

_NOT_FOR_TRAINING = ("val_", "test")


@dataclass(frozen=True)
class SpeakerConfig:
    """A speaker learns from the training episodes, and describes new paths in their buildings."""

    paths: int = 30_000  # or all that there are, if fewer
    steps: int = 1500  # of its own training, on 64 episodes each
    temperature: float = 0.4  # of its words; lower is surer and less varied
    least_ndtw: float = 0.7  # keep an episode only if the follower's walk has this nDTW at least; 0 keeps all

    def __post_init__(self) -> None:
        require_at_least(1, paths=self.paths, steps=self.steps)
        require_between(0.01, 10, temperature=self.temperature)
        require_between(0, 1, least_ndtw=self.least_ndtw)


class Follower(NamedTuple):
    policy: Policy
    options: WorldOptions  # of a world that speaks as it expects
    collectors: Collects


def require_speakable(options: WorldOptions) -> None:
    if options.task is not R2R:
        raise InputError(f"The speaker writes R2R's episodes, not those of {options.task.title}. Leave it out.")
    if Path(options.split).name.removeprefix("R2R_").startswith(_NOT_FOR_TRAINING):
        raise InputError(f"The speaker is for training splits only, or scores on {options.split} would mean nothing.")


def speak(
    pool: Pool,
    config: SpeakerConfig,
    word_vectors: str | None,
    follower: Follower | None,
    device: torch.device,
    seed: int,
) -> tuple[list[R2RPath], int]:
    """Trains a speaker and has it describe new paths. Returns those that are kept, and how many were described."""
    world: Any = pool.world
    options = world.options
    require_speakable(options)
    if not world.dataset.source.has_text:
        raise InputError(f"{world.source} has only token ids, and a speaker needs words. Use R2R's own file.")
    episodes = np.array([world.dataset.find(world.episode_ids[each]) for each in pool.episodes.tolist()])
    seen = path_ends(R2R.read_split(options.data, "val_seen")) if "val_seen" in R2R.splits(options.data) else ()
    paths = new_paths(world.dataset, episodes, config.paths, np.random.default_rng(seed), seen)
    if not paths:
        raise InputError(f"The buildings of {world.source} have no other paths like its own. Leave out the speaker.")
    plain = replace(options.whole(), wrappers=(), shuffle_instructions=False)
    plain = plain.changed(observation="indices", mix_features=None, teacher="reference", truncation="keep_ends")
    plain = plain.changed(tokenizer=R2R.corpus_vocabulary(plain))
    speaking = Speaking(plain.listing(), word_vectors, device, seed)
    speaking.learn(list(_teachers(plain, episodes.tolist())), config.steps)
    with tempfile.TemporaryDirectory(prefix="gela-") as folder:
        file = Path(folder) / "paths.json"
        write_json(file, paths)
        walks = _teachers(replace(plain, split=str(file)), list(range(len(paths))))
        texts = dict(tracked(speaking.describe(walks, config.temperature), "describing", len(paths)))
        paths = [msgspec.structs.replace(each, instructions=[texts[f"{each.path_id}_0"]]) for each in paths]
        paths = [each for each in paths if each.instructions[0]]
        if not paths:
            raise InputError("The speaker finished no instruction. Give it more steps.")
        if not (follower and config.least_ndtw):
            return paths, len(paths)
        ndtw = _followers_ndtw(follower, paths, Path(folder) / "spoken.json")
    kept = [each for each in paths if ndtw[f"{each.path_id}_0"] >= config.least_ndtw]
    if not kept:
        raise InputError("The follower could follow none of the new episodes. Train it longer, or lower least_ndtw.")
    return kept, len(paths)


def _teachers(options: WorldOptions, episodes: list[int]) -> Iterator[Trajectory]:
    with closing(options.open(AGENTS_ALONE)) as world:
        yield from rollout(world, None, episodes, Behaviour())


def _followers_ndtw(follower: Follower, paths: list[R2RPath], file: Path) -> dict[str, float]:
    write_json(file, paths)
    world = replace(follower.options.whole(), split=str(file)).changed(mix_features=None).listing()
    job = Job.of(world, range(len(world.episode_ids)), Behaviour(greedy=True, keep_observations=False))
    walks = tracked(follower.collectors.collect(job, follower.policy), "following", len(world.episode_ids))
    return {each.episode_id: each.metrics["ndtw"] for each in walks}
