"""Directions for a flight along streets, by its lights, its junctions and the places that it passes."""

import math
from functools import partial
from random import Random

from gela_envs.aerial.labels.phrases import FlightPhrase
from gela_envs.aerial.streets.flights import Junction, Passed, StreetFlight
from gela_envs.aerial.streets.wording import WORDING, Slot, Telling

_AT_START_M = 12.0  # a junction so near the start is where the drone already is
_AT_M, _NEAR_M = 7.0, 28.0  # from a junction or a place, for "at" and for "just before" or "just after"
_CORNER_M, _ROADSIDE_M = 32.0, 25.0  # how far a place is at most from its junction, or from the route
_LONGEST_BLOCK_M = 400.0
_ORDINALS = ("(next|next|first|1st)", "(second|2nd)", "(third|3rd)", "(fourth|4th)", "(fifth|5th)", "(sixth|6th)")
_NUMBERS = ("(one|1)", "(two|2)", "(three|3)", "(four|4)", "(five|5)", "(six|6)")


def describe(flight: StreetFlight, rng: Random) -> tuple[str, list[FlightPhrase]]:
    """Returns directions, and a label for each junction and place that they name."""
    guide = _Guide(flight, rng)
    guide.tell_route()
    return guide.telling.text.strip(), guide.telling.phrases()


class _Guide:
    def __init__(self, flight: StreetFlight, rng: Random) -> None:
        self.telling = Telling(rng)
        self._flight, self._rng = flight, rng
        self._say = self.telling.say
        self._last_row = len(flight.poses) - 1
        self._told_m = 0.0  # how far along the route the text has come
        self._fondness = rng.uniform(0.1, 0.8)  # this writer's chance of naming a place where there is one

    def tell_route(self) -> None:
        flight = self._flight
        waiting: list[Junction] = []  # those that are gone through, and not yet told of
        for junction in flight.junctions:
            if junction.at_m < _AT_START_M:
                if junction.turn:
                    self._say(
                        "{setting_off}", side=self._side(junction), junction=self._named(junction, "the", "corner")
                    )
            elif flight.length_m - junction.at_m < _AT_M and not junction.turn:
                self._arrive(waiting, junction._replace(row=self._last_row), "{stop_at_junction}")
                return
            elif junction.turn:
                self._turn(waiting, junction)
                waiting = []
            else:
                waiting.append(junction)
        self._stop(waiting)

    # Junctions

    def _turn(self, waiting: list[Junction], junction: Junction) -> None:
        corner_places = self._corner_places(junction)
        side_streets = [each for each in waiting if junction.turn in each.arms]
        if not junction.has_light and "" in junction.arms and len(side_streets) < 3 and self._chance(0.4):
            street = f"({junction.turn}|(side |)street on (the|your) {junction.turn})"
            named = self._named(junction, f"the {_ORDINALS[len(side_streets)]}", street)
            self._say("{taking_side_street}", junction=named, **self._corner_slots(junction, "with"))
        elif corner_places and corner_places[0].name and self._chance(0.1):
            slots = self._place_slots(corner_places[0], junction)
            self._say("{turning_by_place}", junction=self._named(junction, "the"), side=self._side(junction), **slots)
        else:
            self._arrive(waiting, junction, "{turning}")
        self._told_m = junction.at_m

    def _arrive(self, waiting: list[Junction], junction: Junction, rule: str) -> None:
        """Tells the way through the waiting junctions, and then a rule about the one that they lead to."""
        alike = [each for each in waiting if each.has_light or not junction.has_light]
        ends_street = not junction.has_light and "" not in junction.arms and bool(junction.turn)
        if ends_street and self._chance(0.6):
            self._go_through([each for each in waiting if each.has_light])
            self._pass_places(junction.at_m)
            named = self._named(junction, "the", "{tee}")
        elif 0 < len(alike) < len(_ORDINALS) and self._chance(0.35):
            named = self._named(junction, f"the {_ORDINALS[len(alike)]}")
        else:
            self._go_through(waiting, only_lights=junction.has_light)
            self._pass_places(junction.at_m)
            which = "the (next|next|next|following|following|upcoming)" if alike else "the( next| next| first|||)"
            if not waiting and self._chance(0.1):
                named = self._named(junction, "the", "end of the block")
            else:
                named = self._named(junction, which)
        slots = self._corner_slots(junction, self._rng.choice(["with", "with", "after"]))
        self._say(rule, junction=named, side=self._side(junction), **slots)

    def _go_through(self, junctions: list[Junction], only_lights: bool = False) -> None:
        """Tells of going straight on, through one junction at a time or through several alike."""
        told = [each for each in junctions if each.has_light or not only_lights or self._chance(0.3)]
        told_light = False
        while told:
            first = told[0]
            alike = next((count for count, each in enumerate(told) if each.has_light != first.has_light), len(told))
            count = min(alike, len(_NUMBERS)) if self._chance(0.65) else 1
            last = told[count - 1]
            self._pass_places(first.at_m)
            if count > 1:
                things = "{lights}" if first.has_light else "{crossings}"
                more = " more" if told_light and self._chance(0.5) else ""
                number = _NUMBERS[count - 1]
                which = f"{number}{more}" if more or self._chance(0.5) else f"the next {number}"
                rule, named = "{crossing_several}", self._named(last, which, things)
            elif not first.has_light and len(first.arms) == 2 and self._chance(0.6):
                street = f"(side |)street on (the|your) {max(first.arms)}"
                rule, named = "{side_street}", self._named(last, "(a|the)", street)
            else:
                which = "(the next|the following|another|one more)" if told_light else "the( next| first|)"
                is_counted = first.has_light and self._chance(0.25)
                rule = "{crossing_several}" if is_counted else "{crossing_one}"
                named = self._named(last, "(one|1|a)", "(traffic |)light") if is_counted else self._named(last, which)
            self._say(rule, junction=named, **self._corner_slots(last, "with"))
            told_light |= first.has_light
            self._told_m = last.at_m
            told = told[count:]

    def _side(self, junction: Junction) -> Slot:
        return partial(self.telling.mention, junction.turn, junction.row, [])

    def _named(self, junction: Junction, which: str, thing: str = "") -> Slot:
        def say() -> None:
            words = Telling(self._rng)
            words.text = " "  # so that it begins no sentence
            words.say(thing or ("{light}" if junction.has_light else "{crossing}"))
            self._say(f"{which} ")
            self.telling.mention(words.text.strip(), junction.row, [])

        return say

    # Places

    def _corner_places(self, junction: Junction) -> list[Passed]:
        middle = self._flight.point_at(junction.at_m).tolist()
        return self._best_first([each for each in self._flight.places if math.dist(each.point, middle) < _CORNER_M])

    def _corner_slots(self, junction: Junction, used: str) -> dict[str, Slot]:
        """Returns the slots "with" and "after". The one that is `used` may tell what is on the junction's corners."""
        slots: dict[str, Slot] = {"with": "", "after": ""}
        places = self._corner_places(junction)
        if places and self._chance(self._fondness):
            slots |= self._place_slots(places[0], junction)
            slots[used] = f"{{{used}_place}}"
            if used == "with" and len(places) > 1 and self._chance(0.15):
                other = self._place_slots(places[1], junction)
                slots |= {"with": "{with_places}", "other_corner_place": partial(self._say, "{corner_place}", **other)}
        return slots

    def _place_slots(self, place: Passed, junction: Junction) -> dict[str, Slot]:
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

    def _pass_places(self, until_m: float, margin_m: float = _NEAR_M) -> None:
        places = self._roadside(self._told_m + _NEAR_M / 2, until_m - margin_m)
        if not places or not self._chance(0.6 * self._fondness):
            return
        first, *others = sorted(places[: self._rng.choice([1, 1, 2])], key=lambda each: each.at_m)
        self._say("{passing_two}" if others else "{passing}", **self._roadside_slots(first, first.row, *others))

    def _best_first(self, places: list[Passed]) -> list[Passed]:
        """Shuffles places. Those with names tend to come first."""
        return sorted(places, key=lambda each: self._rng.random() - 0.3 * bool(each.name))

    def _name(self, place: Passed, row: int) -> None:
        words = place.name.split()
        if not words or self._chance(0.15):
            kind = self._rng.choice(WORDING["kinds"].get(place.kind, [place.kind]))
            self._say("(an|the) " if kind[0] in "aeiou" else "(a|the) ")
            words = [kind]
        elif len(words) > 2 and words[1].isalpha() and len(words[1]) > 3 and self._chance(0.25):
            words = words[:2]
        self.telling.mention(" ".join(words), row, self._flight.boxes(place))

    # The end

    def _stop(self, waiting: list[Junction]) -> None:
        end_m = self._flight.length_m
        beyond = self._flight.junction_ahead(_LONGEST_BLOCK_M)
        if beyond and beyond.at_m - end_m < _NEAR_M and self._chance(0.7):
            self._arrive(waiting, beyond, "{stop_before_junction}")
            return
        self._go_through(waiting, only_lights=any(each.has_light for each in waiting))
        latest_m = max([0.0, *(each.at_m for each in self._flight.junctions)])
        beside, slots = self._beside_goal()
        if end_m - latest_m < _NEAR_M and not (beside and self._chance(0.5)):
            rule = "{stop_after_junction}"
            slots["doing"] = "(crossing|going through)" if waiting else "(turning|the turn)"
        elif beside and (not beyond or self._chance(0.75)):
            self._pass_places(end_m, _NEAR_M / 2)
            rule = "{stop_on_reaching}" if beside == "{level_with}" and self._chance(0.25) else "{stop_by_place}"
        elif beyond:
            share = (end_m - latest_m) / (beyond.at_m - latest_m)
            fraction = min(WORDING["fractions"], key=lambda each: abs(float(each) - share))
            rule = "{stop_in_block}"
            slots["fraction"] = self._rng.choice(WORDING["fractions"][fraction])
        else:
            rule = f"{{go}}{{ahead}} about {10 * round((end_m - latest_m) / 10)} (metres|meters) and {{stop}}. "
        start = len(self.telling.text)
        self._say(rule, beside=beside, **slots)
        self.telling.mark(start, self._last_row)
        farther = [each for each in self._flight.places if self._ahead_of_goal_m(each) > _NEAR_M and each.at_m == end_m]
        if farther and self._chance(0.2):
            self._say("{too_far}", **self._roadside_slots(self._rng.choice(farther), self._last_row))

    def _beside_goal(self) -> tuple[str, dict[str, Slot]]:
        """Returns a rule that places the goal by what is near it, with its slots. With nothing near, it is empty."""
        end_m = self._flight.length_m
        near = [each for each in self._flight.places if each.at_m > end_m - _NEAR_M and self._is_by_goal(each)]
        if not near:
            return "", {}
        place = min(
            near, key=lambda each: abs(self._ahead_of_goal_m(each)) + 20 * self._rng.random() - 5 * bool(each.name)
        )
        ahead_m = self._ahead_of_goal_m(place)
        later = [each for each in near if self._ahead_of_goal_m(each) > _AT_M / 2]
        if ahead_m < -_AT_M / 2 and later and self._chance(0.4):
            return "{between}", self._roadside_slots(place, self._last_row, min(later, key=self._ahead_of_goal_m))
        off_level = "{short_of}" if ahead_m > 0 else "{beyond}"
        rule = "{level_with}" if abs(ahead_m) < _AT_M else off_level
        return rule, self._roadside_slots(place, self._last_row)

    def _is_by_goal(self, place: Passed) -> bool:
        ahead_m, right_m = self._flight.seen_from(self._flight.length_m, place.point)
        return abs(ahead_m) < 0.8 * _NEAR_M and abs(right_m) < _ROADSIDE_M

    def _ahead_of_goal_m(self, place: Passed) -> float:
        return self._flight.seen_from(self._flight.length_m, place.point)[0]

    def _chance(self, chance: float) -> bool:
        return self._rng.random() < chance
