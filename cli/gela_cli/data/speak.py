"""`gela data speak`."""

from contextlib import closing
from pathlib import Path

from gela_core.errors import InputError, require_at_least
from gela_core.files import require_new, write_json
from gela_core.settings import without_none
from gela_envs.indoor.tasks.r2r import R2R


def speak(
    out: Path,
    data: Path | None = None,
    features: str | None = None,
    split: str = "train",
    paths: int | None = None,
    steps: int | None = None,
    temperature: float | None = None,
    follower: str | None = None,
    least_ndtw: float | None = None,
    word_vectors: str | None = None,
    held_out_scenes: int = 0,
    seed: int = 0,
    device: str = "auto",
) -> None:
    """Teach a speaker a split's instructions, and have it describe new paths in the same buildings.

    Args:
        out: The file to write, in R2R's format. `gela train --extra-split` takes it.
        data: The folder that holds R2R/. By default, the built-in houses.
        features: What the speaker sees, as in training.
        split: A training split.
        paths: How many to describe. By default 30,000, or all that there are.
        steps: Of the speaker's training. By default 1,500.
        temperature: Of its words; lower is surer and less varied. By default 0.4.
        follower: A run or a checkpoint. Only the episodes that it can follow are kept.
        least_ndtw: Of the follower's walk, for an episode to be kept. By default 0.7.
        word_vectors: The sentence encoder that made the features, if one did. By default the follower's.
        held_out_scenes: Leave out the buildings that a run with this validation setting holds out.
        seed: For the paths, the speaker's weights and its words.
        device: auto, cpu, cuda or cuda:N.
    """
    from gela_agent.devices import choose_device
    from gela_training.data import speaking
    from gela_training.data.collector import Collector
    from gela_training.data.splits import Pool
    from gela_training.runs.checkpoints import open_policy

    require_new(out)
    require_at_least(0, seed=seed, held_out_scenes=held_out_scenes)
    if out.suffix != ".json":
        raise InputError(f"{out} could not be given as a split. Give --out a name that ends in .json.")
    given = without_none({"paths": paths, "steps": steps, "temperature": temperature, "least_ndtw": least_ndtw})
    config = speaking.SpeakerConfig(**given)
    speaking.require_speakable(options := R2R.options(data=data, features=features, split=split, observation="indices"))
    pool, judge = Pool.without_held_out(options, held_out_scenes), None
    with closing(Collector(None)) as collector:
        if follower:
            policy = open_policy(follower, device)
            policy.attach(world := policy.interface.applied_to(options).listing())
            judge = speaking.Follower(policy, world.options, collector)
            word_vectors = word_vectors or getattr(policy.config, "word_vectors", None)
        kept, described = speaking.speak(pool, config, word_vectors, judge, choose_device(device), seed)
    write_json(out, kept)
    print(f"Kept {len(kept):,} of {described:,} new episodes: {out}")
