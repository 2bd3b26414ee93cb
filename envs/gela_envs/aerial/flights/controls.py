"""A control for the built-in cities' instructions."""

import re
from random import Random

from gela_envs.aerial.flights.wording import rules
from gela_envs.rewording import Reworded
from gela_sim_bridge.city.pilot_plan import KINDS


class KindsRemoved(Reworded):
    """Every dome, tower or other landmark of the pilots' cities becomes a "structure". Its colour stays."""

    def reworded(self, text: str, rng: Random) -> str:
        nouns = {noun for kind in KINDS for each in rules()[kind] for noun in each.strip("()").split("|")}
        return re.sub(rf"\b({'|'.join(sorted(nouns, key=len, reverse=True))})\b", "structure", text, flags=re.I)
