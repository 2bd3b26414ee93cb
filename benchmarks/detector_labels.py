"""The labels of `gela data ground --task aerial`: against the built-in cities' true ones, and drawn on any frames."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import tyro

from gela_agent.devices import choose_device
from gela_agent.encoders.detector import Detector
from gela_envs.aerial.labelling import FlightLabeller
from gela_envs.aerial.labels.phrases import Phrases
from gela_envs.aerial.landmarks import in_frame
from gela_envs.aerial.task import AERIAL
from gela_envs.aerial.world.world import AerialWorld
from gela_envs.contracts.landmarks import Box
from gela_envs.language.hub import DETECTOR
from gela_sim_bridge.pose import Pose

_COLOURS = ((60, 60, 255), (60, 220, 60), (255, 160, 40), (0, 220, 255), (255, 80, 255), (255, 255, 80))  # BGR


def overlap(one: Box, other: Box) -> float:
    """Intersection over union."""
    both = np.prod((np.minimum(one[2:], other[2:]) - np.maximum(one[:2], other[:2])).clip(0))
    return float(both / (sum(np.prod(np.subtract(box[2:], box[:2])) for box in (one, other)) - both))


def compare(world: AerialWorld, made: Phrases) -> Counter[str]:
    """A box is judged if its phrase has a true label, and is right at an IoU of 0.5 with its outline."""
    true, tally = Phrases(world.dataset, None), Counter[str]()
    for episode in range(len(world.episode_ids)):
        rows, labels = world.dataset.flight(episode).reference, made.of(episode)
        tally["boxes"] += sum(len(label.seen) for label in labels)
        for phrase in true.of(episode):
            same = (label for label in labels if label.span[0] < phrase.span[1] and phrase.span[0] < label.span[1])
            outlines = [
                (each.box, in_frame(phrase.box, Pose(*rows[each.step]))) for label in same for each in label.seen
            ]
            hits = sum(outline is not None and overlap(box, outline) >= 0.5 for box, outline in outlines)
            tally.update(true=1, found=hits > 0, judged=len(outlines), right=hits)
    return tally


def cities(
    split: str = "pilot_val_unseen@8", thresholds: tuple[float, ...] = (0.02, 0.05, 0.1), stride: int = 6
) -> None:
    """Print precision over boxes, and recall over phrases."""
    world, detector, answers = AerialWorld(AERIAL.options(split=split)), Detector(DETECTOR, choose_device("auto")), {}

    def detect(frames: np.ndarray, phrases: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        if (key := (frames.tobytes(), *phrases)) not in answers:
            answers[key] = detector(frames, phrases)
        return answers[key]

    print(f"| Threshold | True phrases | Boxes | Judged | Precision | Recall |\n{'|---' * 6}|")
    for threshold in thresholds:
        with tempfile.TemporaryDirectory() as folder:
            FlightLabeller(world, detect, stride, threshold).write(
                Path(folder, f"{world.dataset.path.stem}_gel.jsonl"), DETECTOR
            )
            tally = compare(world, Phrases(world.dataset, folder))
        shares = f"{100 * tally['right'] / max(tally['judged'], 1):.1f} | {100 * tally['found'] / tally['true']:.1f}"
        print(f"| {threshold} | {tally['true']} | {tally['boxes']} | {tally['judged']} | {shares} |")


def picture(frames: Path, phrases: tuple[str, ...], out: Path, threshold: float = 0.1, columns: int = 10) -> None:
    """Draw each phrase's best box on each frame of a folder, as one sheet."""
    images = np.stack([cv2.resize(cv2.imread(str(path)), (224, 224)) for path in sorted(frames.iterdir())])
    scores, boxes = Detector(DETECTOR, choose_device("auto"))(
        images[..., ::-1].copy(), [f"a {each}" for each in phrases]
    )
    for frame, phrase in np.argwhere(scores > threshold):
        (left, top, right, bottom), colour = (224 * boxes[frame, phrase]).astype(int).tolist(), _COLOURS[phrase % 6]
        cv2.rectangle(images[frame], (left, top), (right, bottom), colour)
        label = f"{phrases[phrase]} {scores[frame, phrase]:.2f}"
        cv2.putText(images[frame], label, (min(left, 130), max(top, 10)), cv2.FONT_HERSHEY_PLAIN, 0.8, colour)
    padded = np.concatenate([images, np.zeros_like(images[: -len(images) % columns])])
    cv2.imwrite(str(out), np.vstack([np.hstack(row) for row in padded.reshape(-1, columns, *images.shape[1:])]))
    print({phrase: int(count) for phrase, count in zip(phrases, (scores > threshold).sum(axis=0), strict=True)})


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"cities": cities, "picture": picture})
