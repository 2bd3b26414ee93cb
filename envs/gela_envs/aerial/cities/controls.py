"""A control for the built-in cities' instructions."""

import re
from random import Random

from gela_envs.aerial.cities.wording import rules
from gela_envs.wrappers.rewording import Reworded
from gela_sim_bridge.city.pilot_plan import KINDS

_NOUNS = {noun for kind in KINDS for each in rules()[kind] for noun in each.strip("()").split("|")}
_KIND = re.compile(rf"\b({'|'.join(sorted(_NOUNS, key=len, reverse=True))})\b", re.IGNORECASE)


class KindsRemoved(Reworded):
    """Every dome, tower or other landmark of the pilots' cities becomes a "structure". Its colour stays."""

    def reworded(self, text: str, rng: Random) -> str:
        return _KIND.sub("structure", text)
