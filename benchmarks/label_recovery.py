"""How well `gela data ground` recovers the built-in houses' true labels, from their object boxes and their captions."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import tyro

from gela_agent.encoders.words import PhraseEncoder
from gela_core.reading import read_lines
from gela_envs.indoor.houses import VOCABULARY_FILE
from gela_envs.indoor.labels.evidence import evidence_folder
from gela_envs.indoor.labels.labeller import Labeller
from gela_envs.indoor.tasks.r2r import R2R
from gela_envs.language.hub import PHRASE_MODEL
from gela_envs.language.vocabulary import Vocabulary

# By instruction and the place of a phrase's last token: the views of its landmark at each step.
Labels = dict[tuple[str, int], dict[int, np.ndarray]]
_FIELDS = ("text_tokenid_indices", "landmark_source_pano_indices", "landmark_patches_coords")


def by_phrase(lines: Iterable[dict[str, Any]]) -> Labels:
    return {
        (name, int(np.flatnonzero(mask)[-1])): dict(zip(steps, np.array(views, bool), strict=True))
        for line in lines
        for name, *phrases in zip(line["instr_ids"], *(line[field] for field in _FIELDS), strict=True)
        for mask, steps, views in zip(*phrases, strict=True)
    }


def compare(true: Labels, made: Labels) -> Counter[str]:
    """A true label has one step. A box at another step counts as wrong, even if it shows the same thing."""
    tally = Counter({"true": len(true), "boxes": sum(map(len, made.values()))})
    for phrase in true.keys() & made.keys():
        ((step, views),) = true[phrase].items()
        tally.update(phrase=1, step=step in made[phrase], view=bool((made[phrase].get(step, False) & views).any()))
    return tally


def main(split: str = "val_seen") -> None:
    """Print the share of true labels whose phrase, whose step too, and whose direction too is found.

    Args:
        split: One of the built-in houses' splits in training buildings.
    """
    dataset, encoder = R2R.read_split(None, split), PhraseEncoder(PHRASE_MODEL)
    vocabulary = Vocabulary.load(dataset.root / VOCABULARY_FILE)
    path = dataset.path.with_name("pretrain") / f"{split}_gel.jsonl"
    true = by_phrase(line for _, line in read_lines(path, dict[str, Any], "a GEL-R2R file"))
    print(f"| {len(true):,} true labels, from | Phrase | and step | and a view | Boxes that are true |\n{'|---' * 5}|")
    for evidence in ("captions", "objects"):  # the houses have no detector's boxes
        labeller = Labeller(dataset, evidence, evidence_folder(None, evidence), encoder)
        tally = compare(true, by_phrase(labeller.lines(vocabulary)))
        shares = [*(tally[key] / tally["true"] for key in ("phrase", "step", "view")), tally["view"] / tally["boxes"]]
        print(f"| {evidence} | {' | '.join(f'{100 * share:.1f}' for share in shares)} |")


if __name__ == "__main__":
    tyro.cli(main)
