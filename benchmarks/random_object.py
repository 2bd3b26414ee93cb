"""What a REVERIE agent's RGS would be if it named any of the objects where it ended."""

from pathlib import Path

import numpy as np
import tyro

from gela_envs.indoor.tasks.reverie import REVERIE


def main(results: Path, /, data: Path, split: str = "val_unseen") -> None:
    """Print its RGS, and the mean RGS of a random object on the same routes.

    Args:
        results: A result file.
        data: The folder that holds REVERIE/ and R2R/.
        split: The file's.
    """
    dataset = REVERIE.dataset(options := REVERIE.options(data=data, split=split))
    boxes = REVERIE.boxes(data, dataset.path)
    visible, attempts, chances = (
        {scan: boxes.of(scan) for scan in dataset.scans},
        REVERIE.read_results(results, options),
        [],
    )
    for attempt in attempts:
        episode = dataset.find(attempt.episode_id)
        objects = visible[dataset.building_of(episode).scan].get(attempt.route[-1][0], {})
        chances.append((dataset.targets[episode] in objects) / max(len(objects), 1))
    print(f"RGS {np.mean([each.metrics['rgs'] for each in attempts]):.2%}; a random object's {np.mean(chances):.2%}")


if __name__ == "__main__":
    tyro.cli(main)
