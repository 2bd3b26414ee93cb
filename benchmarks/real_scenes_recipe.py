"""`aerial-gela` from labels to RL, as for real scenes, but tiny and on scene scripts that start `gela sim`."""

import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import tyro

from gela_envs.aerial.dataset import AerialDataset

_GELA = (str(Path(sys.executable).with_name("gela")),)
_STAGES = ("pretrain", "imitation", "dagger", "rl")
_GROUND = "data ground --task aerial --stride 10 --threshold 0.02"  # the detector is unsure of our cities
_SMALL = (
    "--max-steps 32 --validation.split train --validation.episodes 4 --pretrain.validation-samples 16 "
    "--dagger.episodes-per-round 16 --dagger.store-limit-gb 5"
)


def lay_out(folder: Path, scenes: tuple[int, ...]) -> None:
    """Built-in flights without their true labels, and their scenes as the published archives unpack."""
    episodes = json.loads(AerialDataset(None, "varied_short_val_seen").path.read_text("utf-8"))["episodes"]
    bare = [{name: each[name] for name in each.keys() - {"phrases"}} for each in episodes if each["scene_id"] in scenes]
    (folder / "data").mkdir(parents=True)
    (folder / "data/train.json").write_text(json.dumps({"episodes": bare}))
    for scene in scenes:
        (scripts := folder / f"ENVs/env_{scene}/LinuxNoEditor").mkdir(parents=True)
        (scripts / "AirVLN.sh").write_text(f'{shlex.join(_GELA)} sim --scene {scene} "$@"\n')


def main(folder: Path, /, scenes: tuple[int, ...] = (101, 102)) -> None:
    """Label the flights, then train for two updates a stage on 8 × 2 agents, stopping and resuming inside each stage.

    Args:
        folder: A new one, for the data, the scenes and the run.
        scenes: Seen built-in cities, with three flights each.
    """
    lay_out(folder := folder.absolute(), scenes)
    where = ["--data", str(folder / "data"), "--simulator", f"unreal://{folder / 'ENVs'}"]
    train = ["train", "aerial-gela", "--out", str(folder / "run")]
    sizes = [
        *_SMALL.split(),
        "--eyes.depth-weights",
        "random",
        *(word for stage in _STAGES for word in (f"--{stage}.steps", "2")),
    ]
    commands = {
        "Labels": [*_GROUND.split(), *where, "--out", str(folder / "labels/train_gel.jsonl")],
        "Into pretrain": [*train, *where, *sizes, "--pretrain.labels", str(folder / "labels"), "--stop-after", "1"],
        **{
            f"Into {stage}": [*train, "--resume", "--stop-after", str(2 * n + 1)]
            for n, stage in enumerate(_STAGES)
            if n
        },
        "To the end": [*train, "--resume"],
    }
    print("| Command | Seconds |\n|---|---|", flush=True)
    for name, words in commands.items():
        began = time.monotonic()
        subprocess.run([*_GELA, *words], stdout=sys.stderr, check=True, timeout=3600)
        print(f"| {name} | {time.monotonic() - began:.0f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
