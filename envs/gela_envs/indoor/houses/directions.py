"""Instructions for routes through a house, in varied words, from what can be seen along the way."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from random import Random

import numpy as np

from gela_envs.indoor.data.graph import Graph
from gela_envs.indoor.data.views import VIEW_HEADINGS, snap, wrap
from gela_envs.indoor.houses.plan import House, Thing
from gela_envs.indoor.houses.sight import Sight
from gela_envs.language.grammar import Passage

_SYNONYMS = {
    "sofa": "(sofa|couch)",
    "chair": "(chair|armchair)",
    "table": "(table|desk)",
    "lamp": "(lamp|light)",
    "cabinet": "(cabinet|cupboard)",
    "bookcase": "(bookcase|bookshelf)",
    "plant": "(plant|fern)",
    "vase": "(vase|urn)",
    "statue": "(statue|sculpture)",
    "television": "(television|tv)",
    "purple": "(purple|violet)",
    "red": "(red|crimson)",
    "bathroom": "(bathroom|washroom)",
    "lounge": "(lounge|living room)",
    "office": "(office|study)",
    "hallway": "(hallway|corridor)",
    "stairs": "(stairs|staircase|steps)",
}
_NOTICEABLE = 0.02  # the share of a view that a landmark must fill
_TURN_CHANCE = 0.15  # of naming the turn even though a landmark tells the way


@dataclass(frozen=True)
class Mention:
    thing: Thing
    step: int  # the place on the route from which it is seen


class Guide:
    """Knows one house, and gives directions in it."""

    def __init__(self, house: House) -> None:
        self.house, self.building, self.sight = house, house.building(), Sight(house)
        self._graph = Graph.of([self.building])
        self.landmarks = cache(self._find_landmarks)

    def view_and_heading(self, node: int, neighbour: int) -> tuple[int, float]:
        column = self._graph.neighbours[node].tolist().index(neighbour)
        return self._graph.views.item(node, column), self._graph.headings.item(node, column)

    def describe(self, route: list[int], heading_rad: float, rng: Random) -> Passage[Mention]:
        """Writes a clause for each move. The last says where to stop, if the route ends beside an object."""
        passage, facing = Passage[Mention](rng), VIEW_HEADINGS[snap(heading_rad, 0.0)]
        for step, (node, following) in enumerate(pairwise(route)):
            view, heading = self.view_and_heading(node, following)
            if step:
                passage.say("(. |. Then |, then |, | and )")
            self._describe_move(passage, route, step, float(wrap(heading - facing)))
            facing = VIEW_HEADINGS[view]
        passage.say(".")
        return passage

    def _describe_move(self, passage: Passage[Mention], route: list[int], step: int, turn_rad: float) -> None:
        here, there = (self.house.spots[node] for node in route[step : step + 2])
        rng, landmarks = passage.rng, self.landmarks(route[step], route[step + 1])

        def mention(thing: Thing) -> tuple[str, Mention]:
            return phrase_for(thing), Mention(thing, step)

        if there.beside is self.house.stairs:
            way = "up" if there.position[2] > here.position[2] else "down"
            passage.say(f"(go|walk|head) {way} the {{}}", mention(self.house.stairs))
        elif step == len(route) - 2 and there.beside:
            passage.say("(stop|wait|stand) (by|next to|beside|in front of) the {}", mention(there.beside))
        else:
            if not landmarks or rng.random() < _TURN_CHANCE:
                passage.say(_turn(turn_rad) + " and ")
            to_door, landmark = len(there.rooms) > 1, rng.choice(landmarks) if landmarks else None
            if landmark is None:
                passage.say("(go|walk) through the (door|doorway)" if to_door else "(walk on|keep going)")
            elif landmark.sort == "room":
                passage.say("(go to|take|head for) the (door|doorway) (of|to) the {}", mention(landmark))
            elif to_door:
                passage.say("(go through|take|head for) the (door|doorway) (by|beside|near) the {}", mention(landmark))
            else:
                passage.say("(walk|go|head|move) (towards|toward) the {}", mention(landmark))

    def _find_landmarks(self, node: int, following: int) -> list[Thing]:
        """Returns what is clearly seen towards one neighbour, and whose like is seen far less towards any other."""
        view, spots, sight = self.view_and_heading(node, following)[0], self.house.spots, self.sight
        neighbours = self._graph.neighbours[node, : self._graph.degrees[node]]
        elsewhere = self._graph.views[node, : len(neighbours)][neighbours != following].tolist()
        beyond = set(spots[following].rooms) - set(spots[node].rooms)
        found = []
        for number in np.argsort(-sight.shares[node, view]):
            thing, share = sight.things[number], sight.shares[node, view, number]
            if share < _NOTICEABLE:
                break
            likes = [other for other in sight.things if other.look == thing.look]
            rivals = (sight.share(node, other_view, like) for other_view in elsewhere for like in likes)
            if (thing.sort == "object" or thing in beyond) and max(rivals, default=0) < share / 2:
                found.append(thing)
        return found[:2]


def phrase_for(thing: Thing) -> str:
    return " ".join(_SYNONYMS.get(word, word) for word in thing.words)


def _turn(turn_rad: float) -> str:
    side = "right" if turn_rad > 0 else "left"
    if abs(turn_rad) < np.radians(22):
        return "(go straight|continue straight|keep ahead)"
    if abs(turn_rad) < np.radians(60):
        return f"(veer|bear|turn slightly) {side}"
    return f"(turn|take a|make a) {side}" if abs(turn_rad) < np.radians(140) else "turn (around|back)"
