"""For language models: export-chat."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from gela_agent.chat.prompts import Prompt, conversations, in_words, require_words
from gela_cli import flags
from gela_core import SimulatorFault
from gela_core.files import require_new, write_lines
from gela_core.progress import tracked
from gela_envs import Behaviour, find_task, rollout
from gela_envs.contracts.world import require_goals


def export_chat(
    out: Path,
    options: Any,
    task: str = "r2r",
    split: str = "train",
    prompt: Path | None = None,
    frames: bool = True,
    seed: int = 0,
) -> None:
    """Write the teacher's episodes as chat JSON Lines, to fine-tune a language model on. A line is one step.

    Args:
        out: A new .jsonl or .jsonl.gz file.
        task: r2r, cvdn, reverie, r4r, rxr, aerial, map2seq or my.module:NAME. Its options are flags too.
        split: Such as train; train@200 is a fixed sample of 200.
        prompt: A template file. Give the same one to `gela eval`.
        frames: In the air: put each colour frame in its message, as a JPEG.
        seed: For teachers that draw their goals, and for pushed starts.
    """
    require_new(out)
    template = Prompt(prompt)
    asked = in_words(find_task(task).options(split=split, **flags.given(options)))
    listed = asked.listing()
    require_words(listed)
    require_goals(listed.labelled, listed.source)
    by_scene = np.argsort(listed.episode_scenes, kind="stable").tolist()
    steps: list[int] = []
    lost: list[str] = []

    def lines() -> Iterator[object]:
        with closing(asked.for_teacher(listed).changed(collisions=False).open()) as world:
            for episode in tracked(rollout(world, None, by_scene, Behaviour(seed=seed)), "exporting", len(by_scene)):
                if episode.fault:
                    lost.append(episode.fault)
                else:
                    steps.append(episode.decisions)
                    yield from conversations(episode, template, frames)
        if not steps:
            raise SimulatorFault(f"No episode could be flown. {lost[0]}")

    write_lines(out, lines())
    print(f"{out}: {sum(steps):,} steps of {len(steps):,} episodes of {asked.description}")
    if lost:
        raise SimulatorFault(f"{len(lost):,} more could not be flown, and are left out. {lost[0]}")
