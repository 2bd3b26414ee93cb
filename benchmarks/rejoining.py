"""How often look-ahead guidance finishes a flight from a start pushed up to 30 m off the route, at any yaw."""

import tyro

from gela_cli.output import print_table
from gela_envs import Ending
from gela_envs.scoring.scores import mean_scores
from gela_training import evaluate

SETTINGS = {
    "no grid, collisions off": {"collisions": False},
    "no grid, collisions on": {},
    "grid, collisions on": {"plan_round_obstacles": True},
}


def main(split: str = "val_unseen") -> None:
    """Some pushed starts are inside a building, where no teacher can help, so they are also shown left out."""
    rows = {}
    for name, settings in SETTINGS.items():
        flights = evaluate(
            "teacher", "aerial", split, start_push_m=30, rgb_size=32, depth_size=32, **settings
        ).trajectories
        free = [flown for flown in flights if not (flown.ending == Ending.COLLIDED and flown.metrics["steps"] == 0)]
        rows[f"{name}: all {len(flights)}"] = mean_scores([flown.metrics for flown in flights])
        if len(free) < len(flights):
            rows[f"{name}: {len(free)} free starts"] = mean_scores([flown.metrics for flown in free])
    print_table(f"The LAG teacher on {split} in the built-in cities.", rows, digits=1)


if __name__ == "__main__":
    tyro.cli(main)
