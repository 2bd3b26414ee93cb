"""Directions for a flight along streets, by its lights, its junctions and the places that it passes."""

import math
from functools import partial
from random import Random

from gela_envs.aerial.labels.phrases import FlightPhrase
from gela_envs.aerial.streets.flights import Junction, StreetFlight
from gela_envs.aerial.streets.place_words import AT_M, NEAR_M, PlaceWords
from gela_envs.aerial.streets.wording import Slot, Telling

_AT_START_M = 12.0  # a junction so near the start is where the drone already is
_LONG_BLOCK_M, _LONGEST_BLOCK_M = 150.0, 400.0
_SLIGHT_RAD, _SHARP_RAD = math.radians(65), math.radians(115)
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
        self._say, self._chance = self.telling.say, self.telling.chance
        self._told_m = 0.0  # how far along the route the text has come
        self._places = PlaceWords(flight, self.telling)
        self._junctions = flight.crossings if self._chance(0.5) else flight.junctions

    def tell_route(self) -> None:
        flight = self._flight
        waiting: list[Junction] = []  # those that are gone through, and not yet told of
        for junction in self._junctions:
            if junction.at_m < _AT_START_M:
                if junction.turn:
                    self._say("{setting_off}", junction=self._named(junction, "the", "corner"), **self._way(junction))
            elif flight.length_m - junction.at_m < AT_M and not junction.turn:
                self._arrive(waiting, junction._replace(row=self._flight.last_row), "{stop_at_junction}")
                return
            elif junction.turn:
                self._turn(waiting, junction)
                waiting = []
            else:
                waiting.append(junction)
        self._stop(waiting)

    # Junctions

    def _turn(self, waiting: list[Junction], junction: Junction) -> None:
        corner_places = self._places.on_corners(junction)
        side_streets = [each for each in waiting if junction.turn in each.arms]
        if not junction.has_light and "" in junction.arms and len(side_streets) < 3 and self._chance(0.4):
            street = f"({junction.turn}|(side |)street on (the|your) {junction.turn})"
            named = self._named(junction, f"the {_ORDINALS[len(side_streets)]}", street)
            self._say("{taking_side_street}", junction=named, **self._places.corner_slots(junction, "with"))
        elif corner_places and corner_places[0].name and self._chance(0.1):
            slots = self._places.slots_at(corner_places[0], junction)
            self._say("{turning_by_place}", junction=self._named(junction, "the"), **self._way(junction), **slots)
        else:
            self._arrive(waiting, junction, "{turning}")
        self._told_m = junction.at_m

    def _arrive(self, waiting: list[Junction], junction: Junction, rule: str) -> None:
        """Tells the way through the waiting junctions, and then a rule about the one that they lead to."""
        alike = [each for each in waiting if each.has_light or not junction.has_light]
        ends_street = not junction.has_light and "" not in junction.arms and bool(junction.turn)
        place_slots = self._places.corner_slots(junction, self._rng.choice(["with", "with", "after"]))
        can_count = 0 < len(alike) < len(_ORDINALS)
        if ends_street and self._chance(0.6):
            self._go_through([each for each in waiting if each.has_light])
            self._places.tell_passing(self._told_m, junction.at_m)
            named = self._named(junction, "the", "{tee}")
        elif can_count and junction.turn and len(alike) == len(waiting) and self._chance(0.08):
            rule = "{turning_after_blocks}"
            named = self._named(junction, _NUMBERS[len(alike)], "blocks")
        elif can_count and self._chance(0.25):
            named = self._named(junction, f"the {_ORDINALS[len(alike)]}")
        else:
            self._go_through(waiting, only_lights=junction.has_light)
            self._places.tell_passing(self._told_m, junction.at_m)
            named = self._next_named(junction, alike)
        self._say(rule, junction=named, **self._way(junction), **place_slots)

    def _next_named(self, junction: Junction, passed: list[Junction]) -> Slot:
        """Names the junction that comes next, after some of its kind have been told of since the last turn."""
        latest_m = self._latest_before(junction.at_m)
        gone_m = junction.at_m - latest_m
        if gone_m < min(NEAR_M, junction.at_m) and self._chance(0.6):
            return self._named(junction, "the", "{close_light}" if junction.has_light else "{close_crossing}")
        if 0 < len(passed) < len(_ORDINALS) and self._chance(0.4):  # the count goes on
            return self._named(junction, f"the {_ORDINALS[len(passed)]}")
        if passed:
            return self._named(junction, "the (next|next|next|following|following|upcoming)")
        if self._chance(0.1) and latest_m <= self._told_m:
            block = "long block" if gone_m > _LONG_BLOCK_M else "block"
            return self._named(junction, "the", f"end of the {block}")
        return self._named(junction, "the( next| next| first| 1st|||)")

    def _go_through(self, junctions: list[Junction], only_lights: bool = False) -> None:
        """Tells of going straight on, through one junction at a time or through several alike."""
        told = [each for each in junctions if each.has_light or not only_lights or self._chance(0.3)]
        lights_told = 0
        while told:
            first = told[0]
            alike = next((count for count, each in enumerate(told) if each.has_light != first.has_light), len(told))
            count = min(alike, len(_NUMBERS)) if self._chance(0.65) else 1
            last = told[count - 1]
            self._places.tell_passing(self._told_m, first.at_m)
            if count > 1:
                things = "{lights}" if first.has_light else "{crossings}"
                more = " more" if self._told_m and self._chance(0.6 if lights_told else 0.1) else ""
                number = _NUMBERS[count - 1]
                coming = "the (next)" if lights_told else "the (next|next|first)"
                which = f"{number}{more}" if more or self._chance(0.5) else f"{coming} {number}"
                rule, named = "{crossing_several}", self._named(last, which, things)
            elif not first.has_light and len(first.arms) == 2 and self._chance(0.6):
                street = f"(side |)street on (the|your) {max(first.arms)}"
                rule, named = "{side_street}", self._named(last, "(a|the)", street)
            else:
                which = "(the next|the following|another|one more)" if lights_told else "the( next| first| 1st|)"
                if first.has_light and 0 < lights_told < len(_ORDINALS) and self._chance(0.3):
                    which = f"the {_ORDINALS[lights_told]}"
                is_counted = first.has_light and self._chance(0.25)
                rule = "{crossing_several}" if is_counted else "{crossing_one}"
                named = self._named(last, "(one|1|a)", "(traffic |)light") if is_counted else self._named(last, which)
            self._say(rule, junction=named, **self._places.corner_slots(last, "with"))
            lights_told += count * first.has_light
            self._told_m = last.at_m
            told = told[count:]

    def _way(self, junction: Junction) -> dict[str, Slot]:
        """Returns the slots that tell which way to turn."""
        slots: dict[str, Slot] = {"side": partial(self.telling.mention, junction.turn, junction.row, [])}
        if not _SLIGHT_RAD < abs(junction.turn_rad) < _SHARP_RAD and self._chance(0.6):
            slots["turn"] = "{slight_turn}" if abs(junction.turn_rad) <= _SLIGHT_RAD else "{sharp_turn}"
        return slots

    def _latest_before(self, at_m: float) -> float:
        """Returns how far along the route the latest junction before a place is, or else its start."""
        return max([0.0, *(each.at_m for each in self._junctions if each.at_m < at_m)])

    def _named(self, junction: Junction, which: str, thing: str = "") -> Slot:
        def say() -> None:
            words = Telling(self._rng)
            words.text = " "  # so that it begins no sentence
            if junction.is_double and not thing and self._chance(0.5):
                words.say("(double|double|large|wide) ")
            words.say(thing or ("{light}" if junction.has_light else "{crossing}"))
            self._say(f"{which} ")
            self.telling.mention(words.text.strip(), junction.row, [])

        return say

    # The end

    def _stop(self, waiting: list[Junction]) -> None:
        end_m = self._flight.length_m
        beyond = self._flight.junction_ahead(_LONGEST_BLOCK_M)
        if beyond and beyond.at_m - end_m < NEAR_M and self._chance(0.7):
            self._arrive(waiting, beyond, "{stop_before_junction}")
            self._places.tell_also_beside()
            return
        self._go_through(waiting, only_lights=any(each.has_light for each in waiting))
        latest_m = self._latest_before(math.inf)
        beside, slots = self._places.beside_goal()
        gone_m = end_m - latest_m
        if gone_m < NEAR_M + AT_M and not (beside and self._chance(0.5)):
            rule = "{stop_after_junction}" if gone_m < NEAR_M - AT_M else "{stop_after_steps}"
            slots["steps"] = self.telling.amount("steps", gone_m)
            slots["doing"] = "(crossing|going through)" if waiting else "(turning|the turn)"
        elif beside and (not beyond or self._chance(0.65)):
            self._places.tell_passing(self._told_m, end_m, NEAR_M / 2)
            rule = "{stop_on_reaching}" if beside == "{level_with}" and self._chance(0.25) else "{stop_by_place}"
        elif beyond:
            share = gone_m / (beyond.at_m - latest_m)
            rule = "{stop_in_block}"
            slots["fraction"] = self.telling.amount("fractions", share)
        else:
            rule = f"{{go}}{{ahead}} about {10 * round(gone_m / 10)} (metres|meters) and {{stop}}. "
        start = len(self.telling.text)
        self._say(rule, beside=beside, **slots)
        self.telling.mark(start, self._flight.last_row)
        self._places.tell_farther()
