"""What a writer sees of a built-in flight: its legs, and the places that they lead to."""

from typing import Literal, NamedTuple, Self

from gela_sim_bridge.city.terrain import Landmark
from gela_sim_bridge.pose import Pose

# To just before a place, over it, between two, to one side of it, or along a road or a river as far as it.
Way = Literal["to", "over", "between", "left", "right", "road", "river"]


class Destination(NamedTuple):
    kind: str
    centre: tuple[float, float]
    half_width_m: float
    height_m: float
    colour: str = ""
    colour_suffices: bool = False  # nothing else on the way has it
    ordinal: int = 0  # 1 if it is the first of its kind on the way
    anchor: "Destination | None" = None  # a neighbour that tells it from its like
    side: str = ""  # it is "left" or "right" of that

    @classmethod
    def of(cls, mark: Landmark) -> Self:
        return cls(mark.kind, mark.centre, mark.half_width_m, mark.height_m, mark.colour)

    @property
    def box(self) -> list[list[float]]:
        """Two opposite corners of the box round it."""
        (north, east), half = self.centre, self.half_width_m
        return [[north - half, east - half, -self.height_m], [north + half, east + half, 0]]


class Stretch(NamedTuple):
    way: Way
    places: tuple[Destination, ...]  # two for "between"
    turn_deg: float  # to the right
    climb_m: float
    altitude_m: int
    below: str  # the commonest material
    steps: tuple[int, int]  # the first and the last that head for it, after the turn


Mention = tuple[Destination, Stretch]  # what a phrase names, and the leg that leads there


class Flown(NamedTuple):
    poses: list[Pose]
    actions: list[int]  # without the final STOP
    stretches: list[Stretch]
    landing: Literal["beside", "roof", "street"]
