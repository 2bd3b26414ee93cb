"""The alignment that needs no labels, against the built-in cities' true ones."""

from itertools import product

import numpy as np
import tyro

from gela_envs.aerial.dataset import AerialDataset
from gela_envs.aerial.labels.alignment import LegAlignment
from gela_envs.aerial.labels.phrases import FlightPhrase, Phrases


def agree(aligned: FlightPhrase, true: FlightPhrase) -> bool:
    """They share a letter, and the aligned leg's middle is among the true steps."""
    shared = aligned.span[0] < true.span[1] and true.span[0] < aligned.span[1]
    return shared and true.steps[0] <= sum(aligned.steps) / 2 <= true.steps[1]


def main(splits: tuple[str, ...] = ("varied_train", "pilot_train", "pilot_val_unseen")) -> None:
    """Each split is aligned by itself."""
    print("| Split | Instructions | Precision | Recall |\n|---|---|---|---|")
    for split in splits:
        dataset, right, found, guessed = AerialDataset(None, split), 0, 0, 0
        labels, alignment = Phrases(dataset, None), LegAlignment(dataset)
        for episode in range(len(dataset.ids)):
            aligned, true = alignment.of(episode), labels.of(episode)
            pairs = np.reshape([agree(*pair) for pair in product(aligned, true)], (len(aligned), len(true)))
            right, found, guessed = right + pairs.any(1).sum(), found + pairs.any(0).sum(), guessed + len(aligned)
        shares = f"{100 * right / guessed:.1f} | {100 * found / labels.counts.sum():.1f}"
        print(f"| {split} | {len(dataset.ids):,} | {shares} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
