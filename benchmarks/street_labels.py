"""A seeded sample of the places that are found in map2seq's directions, laid out for a judge to read."""

import math
import random
from pathlib import Path

import tyro

from gela_envs.aerial.map2seq.files import Map2SeqFiles
from gela_envs.aerial.map2seq.scene import scene_folder
from gela_envs.aerial.streets.flights import StreetFlight, Streetscape
from gela_envs.aerial.streets.names import named_places
from gela_sim_bridge.maps.scene import open_scene


def main(data: Path, /, split: str = "train", size: int = 100, seed: int = 0) -> None:
    """Print each phrase in its text, the place that it was given, and where the route passes that and turns.

    Args:
        data: The folder that holds map2seq/.
        split: One of its files.
        size: Phrases.
        seed: Of the sample.
    """
    files = Map2SeqFiles(data)
    streets = Streetscape(open_scene(scene_folder(files)))
    routes = files.routes(split, files.nodes()[0])
    labels = []
    labelled_texts = 0
    for record, nodes in routes:
        text, flight = record.navigation_text, StreetFlight(streets, nodes, math.radians(record.start_heading))
        turns = ", ".join(f"{each.turn} at {each.at_m:.0f}" for each in flight.junctions if each.turn)
        named = named_places(text, flight)
        labelled_texts += bool(named)
        for (start, end), place in named:
            side = "right" if flight.seen_from(place.at_m, place.point)[1] > 0 else "left"
            labels.append(
                f"{place.name or '-'} ({place.kind}), {side} at {place.at_m:.0f} of {flight.length_m:.0f} m; {turns}\n"
                f"    {text[:start]}[{text[start:end]}]{text[end:]}"
            )
    print(f"{len(labels):,} labels, in {labelled_texts:,} of {len(routes):,} texts")
    for number, label in enumerate(random.Random(seed).sample(labels, size), 1):
        print(f"{number}. {label}")


if __name__ == "__main__":
    tyro.cli(main)
