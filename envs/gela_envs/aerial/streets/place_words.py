"""What generated directions say of places: those on a junction's corners, along the way, and by the goal."""

import math
from functools import partial

from gela_envs.aerial.streets.flights import Junction, Passed, StreetFlight
from gela_envs.aerial.streets.wording import WORDING, Slot, Telling

AT_M, NEAR_M = 7.0, 28.0  # from a junction or a place, for "at" and for "just before" or "just after"
_CORNER_M, _ROADSIDE_M = 32.0, 25.0  # how far a place is at most from its junction, or from the route


class PlaceWords:
    def __init__(self, flight: StreetFlight, telling: Telling) -> None:
        self._flight, self._telling = flight, telling
        self._rng, self._say, self._chance = telling.rng, telling.say, telling.chance
        self._fondness = self._rng.uniform(0.1, 0.8)  # this writer's chance of naming a place where there is one

    def on_corners(self, junction: Junction) -> list[Passed]:
        middle = self._flight.point_at(junction.at_m).tolist()
        return self._best_first([each for each in self._flight.places if math.dist(each.point, middle) < _CORNER_M])

    def corner_slots(self, junction: Junction, used: str) -> dict[str, Slot]:
        """Returns the slots "with" and "after". The one that is `used` may tell what is on the junction's corners."""
        slots: dict[str, Slot] = {"with": "", "after": ""}
        places = self.on_corners(junction)
        if places and self._chance(self._fondness):
            slots |= self.slots_at(places[0], junction)
            slots[used] = f"{{{used}_place}}"
            if used == "with" and len(places) > 1 and self._chance(0.25):
                other = self.slots_at(places[1], junction)
                slots["with"] = "{with_places}"
                slots["other_corner_name"] = other["corner_name"]
                slots["other_corner_place"] = partial(self._say, "{corner_place}", **other)
        return slots

    def slots_at(self, place: Passed, junction: Junction) -> dict[str, Slot]:
        ahead_m, right_m = self._flight.seen_from(junction.at_m, place.point)
        side = "right" if right_m > 0 else "left"
        depth = "far" if ahead_m > 0 else "near"
        corner = f"on (the corner|the corner|(the|your) {side}( corner|)|the {depth} {side} corner|the {depth} corner)"
        name = partial(self._name, place, junction.row)
        return {"corner_name": name, "corner": corner, "corner_place": "{corner_name} {corner}"}

    def _roadside_slots(self, place: Passed, row: int, other: Passed | None = None) -> dict[str, Slot]:
        _, right_m = self._flight.seen_from(place.at_m, place.point)
        side = f"(on|on|on|to) (the|your) {'right' if right_m > 0 else 'left'}(||||| side| hand side)"
        slots: dict[str, Slot] = {"name": partial(self._name, place, row), "place_side": side}
        slots["place"] = "{name}( {place_side}| {place_side}|)"
        if other:
            slots["other_place"] = partial(self._say, "{place}", **self._roadside_slots(other, max(row, other.row)))
        return slots

    def _roadside(self, from_m: float, to_m: float) -> list[Passed]:
        places = self._flight.places
        return self._best_first([each for each in places if from_m < each.at_m <= to_m and each.gap_m < _ROADSIDE_M])

    def tell_passing(self, from_m: float, until_m: float, margin_m: float = NEAR_M) -> None:
        places = self._roadside(from_m + NEAR_M / 2, until_m - margin_m)
        if not places or not self._chance(0.6 * self._fondness):
            return
        first, *others = sorted(places[: self._rng.choice([1, 1, 2])], key=lambda each: each.at_m)
        self._say("{passing_two}" if others else "{passing}", **self._roadside_slots(first, first.row, *others))

    def _best_first(self, places: list[Passed]) -> list[Passed]:
        """Shuffles places. Those with names tend to come first."""
        return sorted(places, key=lambda each: self._rng.random() - 0.3 * bool(each.name))

    def _name(self, place: Passed, row: int) -> None:
        words = place.name.split()
        if not words or self._chance(0.5 if place.kind in WORDING["kinds"] else 0.1):
            kind = self._rng.choice(WORDING["kinds"].get(place.kind, [place.kind]))
            self._say("(an|the) " if kind[0] in "aeiou" else "(a|the) ")
            words = [kind]
        elif len(words) > 2 and words[1].isalpha() and len(words[1]) > 3 and self._chance(0.25):
            words = words[:2]
        self._telling.mention(" ".join(words), row, self._flight.boxes(place))

    def beside_goal(self) -> tuple[str, dict[str, Slot]]:
        """Returns a rule that places the goal by what is near it, with its slots. With nothing near, it is empty."""
        end_m = self._flight.length_m
        near = [each for each in self._flight.places if each.at_m > end_m - NEAR_M and self._is_by_goal(each)]
        if not near:
            return "", {}
        place = min(
            near, key=lambda each: abs(self._ahead_of_goal_m(each)) + 20 * self._rng.random() - 5 * bool(each.name)
        )
        ahead_m = self._ahead_of_goal_m(place)
        later = [each for each in near if self._ahead_of_goal_m(each) > AT_M / 2]
        if ahead_m < -AT_M / 2 and later and self._chance(0.4):
            next_place = min(later, key=self._ahead_of_goal_m)
            return "{between}", self._roadside_slots(place, self._flight.last_row, next_place)
        off_level = "{short_of}" if ahead_m > 0 else "{beyond}"
        rule = "{level_with}" if abs(ahead_m) < AT_M else off_level
        return rule, self._roadside_slots(place, self._flight.last_row)

    def tell_also_beside(self) -> None:
        """May add what is level with a goal that is already told."""
        beside, slots = self.beside_goal()
        if beside == "{level_with}" and self._chance(self._fondness):
            self._say("{also_beside}. ", **slots)

    def tell_farther(self) -> None:
        """May add what lies beyond the goal."""
        places, end_m = self._flight.places, self._flight.length_m
        farther = [each for each in places if self._ahead_of_goal_m(each) > NEAR_M and each.at_m == end_m]
        if farther and self._chance(0.3):
            slots = self._roadside_slots(self._rng.choice(farther), self._flight.last_row)
            self._say("({too_far}|{still_ahead})", **slots)

    def _is_by_goal(self, place: Passed) -> bool:
        ahead_m, right_m = self._flight.seen_from(self._flight.length_m, place.point)
        return abs(ahead_m) < 0.8 * NEAR_M and abs(right_m) < _ROADSIDE_M

    def _ahead_of_goal_m(self, place: Passed) -> float:
        return self._flight.seen_from(self._flight.length_m, place.point)[0]
