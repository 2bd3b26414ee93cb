"""How often a made label's step is one that Fine-Grained R2R's annotators gave the sub-instruction with its phrase."""

from collections import defaultdict
from pathlib import Path
from typing import get_args

import numpy as np
import tyro
from pointer_alignment import fitting_steps

from gela_agent import Interface
from gela_envs import Behaviour, find_task, rollout
from gela_envs.indoor.labels import Evidence
from gela_envs.language.hub import BERT
from gela_tools.label_studio.tasks import read_sub_instructions
from gela_training.data.demonstrations import open_labels

_PACE = 1.5  # that r2r-cpu teaches its pointer


def main(sub_instructions: Path, /, data: Path, split: str = "val_seen") -> None:
    """Print the share of each source's boxes that are at a right step, beside rules that see nothing.

    Args:
        sub_instructions: Fine-Grained R2R's file for the split.
        data: The folder that holds R2R/.
        split: The one that the file is for.
    """
    world = find_task("r2r").options(data=data, features="none", split=split, tokenizer=BERT).open(64)
    parts = read_sub_instructions(sub_instructions)
    walks = [
        each for each in rollout(world, None, range(len(world.episode_ids)), Behaviour()) if each.episode_id in parts
    ]
    print(
        "| Source | Boxes | At a right step | By the phrase's place in the text | A step at random |\n"
        + "|---" * 5
        + "|"
    )
    for source in get_args(Evidence):
        labels, right = open_labels(world, Interface.of(world), source), defaultdict[str, list[float]](list)
        assert labels is not None
        for walk in walks:
            fits = fitting_steps(walk, world.vocabulary, parts[walk.episode_id])
            for seen in labels.of(walk):
                steps, share = fits[:, seen.words[-1]], seen.words[-1] / (len(walk.instruction) - 1)
                right["label"].append(steps[seen.step])
                right["place"].append(steps[round(share ** (1 / _PACE) * (len(steps) - 1))])
                right["random"].append(steps.mean())
        print(f"| `{source}` | {len(right['label']):,} |", *(f"{100 * np.mean(each):.1f} |" for each in right.values()))


if __name__ == "__main__":
    tyro.cli(main)
