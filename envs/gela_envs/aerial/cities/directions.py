"""Plain instructions for a flight: one sentence for each leg, and one to land."""

import re
from random import Random

from gela_envs.aerial.cities.routes import ALTITUDES_M
from gela_envs.aerial.cities.stretches import Flown, Mention
from gela_envs.language.grammar import Passage
from gela_sim_bridge.city.terrain import LANDMARK_COLOURS

_TAKE_OFF = "(take off and climb|lift off and rise|ascend|go up) to ALTITUDE"
_CLIMB = "(climb|rise|go up|ascend) to ALTITUDE"
_DESCEND = "(descend|drop|go down|sink) to ALTITUDE"
_METRES = "(metres|meters|m)"
_JOIN = "(, | and |, then )"
_NEXT = "(then|next,|from there|once you are close,|just before it|now) "
_HEAD_FOR = (
    "(turn|veer|swing) SIDE and (fly|head|go|move)OVER (to|towards) the {}",
    "(turn|rotate) SIDE (until you face|to face) the {} and (fly|head|go) to itOVER",
    "(find|look for) the {} on your SIDE and (fly|head) thereOVER",
)
_OVER = {
    "grass": " (over|across) the (park|grass)",
    "water": " (over|across) the (river|water)",
    "road": " (along|over) the (road|street)",
    **dict.fromkeys(("brick", "sandstone", "concrete", "glass"), " (over|above) the (buildings|rooftops)"),
}
_LAND = "(land|touch down|descend and stop|come down and land) (in front of it|next to it|beside it|there)."
_KINDS = {
    "tower": "(tower|pillar)",
    "chimney": "(chimney|smokestack)",
    "skyscraper": "(skyscraper|highrise)",
    "spire": "(spire|steeple)",
}
_COLOURS = {name: name for name in LANDMARK_COLOURS} | {"purple": "(purple|violet)", "cyan": "(cyan|turquoise)"}


def describe(route: Flown, rng: Random) -> Passage[Mention]:
    passage = Passage[Mention](rng)
    for number, leg in enumerate(route.stretches):
        opening = _NEXT if number and rng.random() < 0.5 else ""
        if leg.climb_m:
            verb = _TAKE_OFF if number == 0 else _CLIMB if leg.climb_m > 0 else _DESCEND
            opening += verb.replace("ALTITUDE", f"{leg.altitude_m} {_METRES}") + _JOIN
        heading = rng.choice(_HEAD_FOR).replace("SIDE", "right" if leg.turn_deg > 0 else "left")
        over = _OVER.get(leg.below, "") if rng.random() < 0.5 else ""
        (place,) = leg.places
        phrase = f"{_COLOURS[place.colour]} {_KINDS[place.kind]}"
        passage.say(opening + heading.replace("OVER", over) + ". ", (phrase, (place, leg)))
    passage.say(_LAND)
    return passage


def words() -> list[str]:
    """Returns every token that an instruction can hold."""
    templates = [_TAKE_OFF, _CLIMB, _DESCEND, _METRES, _JOIN, _NEXT, _LAND, *_HEAD_FOR, *_OVER.values()]
    every = " ".join([*templates, "left right", *map(str, ALTITUDES_M), *_KINDS.values(), *_COLOURS.values()])
    return sorted(set(re.findall(r"[a-z0-9]+|[.,]", every)))
