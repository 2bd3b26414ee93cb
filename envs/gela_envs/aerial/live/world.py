"""The world of a live flight, in which a move may be refused, end in a landing, or hit something."""

from dataclasses import replace

from gela_envs.aerial.actions import after
from gela_envs.aerial.world.options import AerialOptions
from gela_envs.aerial.world.world import AerialWorld
from gela_envs.contracts.world import Ending
from gela_sim_bridge.live.autopilot import Autopilot
from gela_sim_bridge.live.multirotor import Collision


class LiveWorld(AerialWorld):
    def __init__(self, options: AerialOptions, autopilot: Autopilot) -> None:
        if autopilot.drone.multirotor:  # it has real contacts, and the depth rule would take its landing for one
            options = replace(options, collisions=False)
        super().__init__(options, simulator=autopilot.drone)
        self._autopilot = autopilot

    def _move(self, slot: int, action: int) -> None:
        drone = self._drones[slot]
        try:
            drone.move_to(self._autopilot.move(drone.pose, after(drone.pose, action)))
        except Collision as collision:
            drone.move_to(self._autopilot.drone.measure())
            drone.ending, self.faults[slot] = Ending.COLLIDED, str(collision)
        else:
            self._arrive(slot)
