"""`gela pilot --out FOLDER`."""

from contextlib import closing
from pathlib import Path

from gela_cli.output import announce_page
from gela_core import InputError
from gela_envs.aerial.task import find_aerial_task
from gela_envs.language.vocabulary import AERIAL_SPECIAL_TOKENS, Vocabulary
from gela_tools.flights.pilot import pilot


def command(
    out: Path = Path("runs/pilot"),
    split: str = "val_unseen",
    data: Path | None = None,
    simulator: str = "embedded",
    scenes: tuple[int, ...] | None = None,
    episodes: tuple[str, ...] = (),
    port: int = 8710,
    rgb_size: int = 224,
    depth_size: int = 256,
    task: str = "aerial",
) -> None:
    """Fly episodes yourself, in a browser: AerialVLN's human baseline. Run it again to go on.

    Args:
        out: A folder for results.json, which `gela score --partial` reads, and the successful flights as train.json.
        split: Such as val_unseen, or test@1000 for a fixed sample.
        data: The folder of the splits. By default, the built-in cities'.
        simulator: embedded, map://SCENE_FOLDER, airsim://HOST:PORT or unreal://SCENES_FOLDER.
        scenes: Fly only in these scenes.
        episodes: The ids to fly. By default one for each flight, scene by scene, since a pilot remembers routes.
        port: The page's port, on loopback. 0 takes a free one.
        rgb_size: The colour frame's side in pixels. A running simulator's settings must have the same.
        depth_size: The depth frame's side, likewise.
        task: aerial or map2seq.
    """
    if simulator == "none":
        raise InputError("A pilot needs frames. Choose another --simulator.")
    words = Vocabulary(AERIAL_SPECIAL_TOKENS)  # a person reads the text itself
    options = find_aerial_task(task).options(
        rgb_size=rgb_size,
        depth_size=depth_size,
        data=data,
        split=split,
        simulator=simulator,
        scenes=scenes,
        tokenizer=words,
    )
    with closing(options.open()) as world:
        logbook = pilot(world, episodes, out.expanduser(), port, announce_page)
    print(f"{logbook.summary} The flights are in {out / 'results.json'}")
