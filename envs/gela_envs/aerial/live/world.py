"""The world of a live flight, and the rehearsal that comes before it."""

from dataclasses import replace

from gela_envs.aerial.actions import FORWARD, after
from gela_envs.aerial.world.options import AerialOptions
from gela_envs.aerial.world.world import AerialWorld
from gela_envs.contracts.rollout import Agent, Behaviour, replay
from gela_envs.contracts.world import Ending
from gela_sim_bridge.live.autopilot import Autopilot
from gela_sim_bridge.live.multirotor import Collision
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import Frame, Simulator

_STEPS = 2  # a policy's first step differs from its later ones


class LiveWorld(AerialWorld):
    """A world in which a move may be refused, end in a landing, or hit something."""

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
            drone.ending = Ending.COLLIDED
            self.faults[slot] = str(collision)
        else:
            self._look(slot)


def rehearse(agent: Agent, options: AerialOptions, episode: int, frame: Frame) -> None:
    """Takes a few steps on a still picture, so that nothing is loaded or compiled while the drone is in the air."""
    world = AerialWorld(replace(options, max_steps=_STEPS, collisions=False), simulator=_StillPicture(frame))
    list(replay(world, {episode: [FORWARD] * _STEPS}, agent, behaviour=Behaviour(keep_observations=False)))


class _StillPicture(Simulator):
    """Shows one frame at every pose."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def capture(self, agent: int, scene: int, pose: Pose) -> Frame:
        return self._frame
