"""`gela data routes SCENE`."""

from pathlib import Path


def routes(scene: Path, /, routes: int = 2000, instructions: int = 3, seed: int = 0) -> None:
    """Generate flights along a map's streets, with directions that name its places.

    Args:
        scene: A folder that `gela scene` has made. It gains train, val_seen and val_unseen, and is then a --data.
        routes: How many train has. Each of the others has a tenth as many.
        instructions: For each route.
        seed: Of the routes and their words.
    """
    from gela_envs.aerial.streets.town import write_town_splits  # slow to import

    for split, episodes in write_town_splits(scene.expanduser(), routes, instructions, seed).items():
        print(f"{split:<11}{episodes:>8,} episodes")
    print(f"To learn them: gela train streets-cpu --data {scene}")
