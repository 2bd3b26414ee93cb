"""A seeded sample of the labels that `gela data ground` made for real R2R, laid out for a judge to read."""

import random
from pathlib import Path
from typing import Any

import tyro

from gela_core.reading import read_lines
from gela_envs.indoor.tasks.r2r import R2R

_FIELDS = ("text_spans", "landmark_names", "landmark_source_pano_indices")


def main(labels: Path, /, data: Path, split: str = "train", size: int = 100, seed: int = 0) -> None:
    """Print each phrase, the landmark and the step that it was given, and its instruction.

    Args:
        labels: The file that `gela data ground` wrote.
        data: The folder that holds R2R/.
        split: The one that was labelled.
        size: Phrases.
        seed: Of the sample.
    """
    dataset = R2R.read_split(data, split)
    phrases = [
        f"{span!r} is {landmark!r} at step {steps[0] + 1} of {len(line['path'])}\n"
        f"    {name}: {dataset.texts[dataset.find(name)].strip()}"
        for _, line in read_lines(labels, dict[str, Any], "a GEL-R2R file")
        for name, *fields in zip(line["instr_ids"], *(line[field] for field in _FIELDS), strict=True)
        for span, landmark, steps in zip(*fields, strict=True)
    ]
    for number, phrase in enumerate(random.Random(seed).sample(phrases, size), 1):
        print(f"{number}. {phrase}")


if __name__ == "__main__":
    tyro.cli(main)
