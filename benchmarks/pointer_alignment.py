"""How often an indoor pointer is in the sub-instruction that Fine-Grained R2R's annotators gave a viewpoint."""

import re
from collections import defaultdict
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
import torch
import tyro

from gela_envs import Behaviour, Trajectory, find_task, rollout
from gela_envs.language.vocabulary import Vocabulary
from gela_tools.label_studio.tasks import read_sub_instructions
from gela_training.runs.checkpoints import open_policy

_USUAL_MOVES = 5  # of an R2R path


def parts_of_tokens(text: str, spans: list[tuple[int, int]], parts: list[str]) -> np.ndarray:
    """The annotators' parts are lemmas, so words are matched with them by their first letters."""
    words = list(re.finditer(r"\w+", text.lower()))
    lemmas = [(lemma[:3], number) for number, part in enumerate(parts) for lemma in re.findall(r"\w+", part)]
    matcher = SequenceMatcher(None, [word[0][:3] for word in words], [lemma for lemma, _ in lemmas], autojunk=False)
    by_character = np.zeros(len(text) + 1, np.int64)
    for word, lemma, count in matcher.get_matching_blocks():
        for offset in range(count):
            by_character[words[word + offset].start() :] = lemmas[lemma + offset][1]
    return by_character[[start for start, _ in spans]]


def fitting_steps(walk: Trajectory, vocabulary: Vocabulary, parts: list[tuple[str, int, int]]) -> np.ndarray:
    """(steps, tokens): whether the annotators gave that viewpoint to the part with that token."""
    names, firsts, lasts = map(np.array, zip(*parts, strict=True))
    own = parts_of_tokens(walk.text, vocabulary.spans(walk.text)[: len(walk.instruction)], names.tolist())
    viewpoints = 1 + np.arange(walk.decisions)[:, None]
    return (firsts[own] <= viewpoints) & (viewpoints <= lasts[own])


@torch.no_grad()
def main(run: str, sub_instructions: Path, /, data: Path, features: str, split: str = "val_seen") -> None:
    """Walk the split's own paths, and print the share of viewpoints at which each way of reading is in a right part.

    Paths with even and odd ids are counted apart, so that settings can be chosen on one half.

    Args:
        run: A run or a checkpoint whose model has a pointer.
        sub_instructions: Fine-Grained R2R's file for the split.
        data: The folder that holds R2R/.
        features: Those that the policy was trained on.
        split: The one that the file is for.
    """
    policy, labels = open_policy(run, "cpu"), read_sub_instructions(sub_instructions)
    options = find_task("r2r").options(
        data=data, features=features, split=split, teacher="reference", observation="indices"
    )
    policy.attach(world := policy.interface.applied_to(options).open(64))
    right, pace = defaultdict[str, list[list[float]]](lambda: [[], []]), policy.config.pointer_pace
    for walk in rollout(world, None, range(len(world.episode_ids)), Behaviour()):
        if walk.episode_id not in labels:
            continue
        tokens, steps = len(walk.instruction), np.arange(walk.decisions)
        fits = fitting_steps(walk, world.vocabulary, labels[walk.episode_id])
        belief = (policy.replay([walk]).outputs or {})["pointer"][: len(steps), :tokens].numpy()
        shares = np.linspace(0, 1, len(steps))
        chosen = {
            "The pointer": belief.argmax(axis=1),
            "Evenly, from the first word to the last": (shares * (tokens - 1)).round(),
            "Evenly, by the middles of equal shares": (steps + 0.5) / len(steps) * tokens,
            "Evenly, not told the path's length": ((steps / _USUAL_MOVES).clip(max=1) * (tokens - 1)).round(),
            "A rule with the pace that the pointer is taught": (shares**pace * (tokens - 1)).round(),
        }
        half = int(walk.episode_id.partition("_")[0]) % 2
        for name, words in chosen.items():
            right[name][half] += fits[steps, words.astype(int)].tolist()
        right["A word at random"][half] += fits.mean(axis=1).tolist()
    even, odd = map(len, right["The pointer"])
    print(f"| Right, of | {even:,} steps of even paths | {odd:,} of odd ones | All |\n|---|---|---|---|")
    for name, halves in right.items():
        print(f"| {name} |", *(f"{100 * np.mean(hits):.1f} |" for hits in (*halves, halves[0] + halves[1])))


if __name__ == "__main__":
    tyro.cli(main)
