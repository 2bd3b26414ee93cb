"""Flying a vehicle in Multirotor mode, where it has weight and momentum. Its waits are in simulated time."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gela_core.errors import SimulatorFault
from gela_sim_bridge.airsim import wire
from gela_sim_bridge.airsim.client import AirSimClient
from gela_sim_bridge.airsim.structs import Contact, Motion, RotorState
from gela_sim_bridge.live import steering
from gela_sim_bridge.pose import Pose

_ANY_DIRECTION = 0  # of AirSim's DrivetrainType
_SETTLING_S = 10.0  # that any manoeuvre may take, beyond twice its way's time
_NEAR_ENOUGH = (0.3, math.radians(5))  # for one that has run out of time, as in gusts
_STRAIGHT_M = 1.0  # a move that goes less far over the ground is straight up or down
_UNDERFOOT = -0.7  # the down of a normal that a drone can stand on
_HERE_M, _RAISED_M = 0.5, 0.1
_HARDEST_LANDING_M_S = 1.5
_TICKS_BETWEEN_CHECKS = 8  # that it is still ours to fly
_PRESSING_M_S, _PRESSING_S, _STANDING_M_S = 0.3, 2.0, 0.05
_BACKING_OFF_M = 0.3
_STEADY_HEADING_RAD = math.radians(40)  # from north or south


class Collision(SimulatorFault):
    """The drone touched something, and was not landing on it."""


class Multirotor:
    def __init__(self, client: Callable[[], AirSimClient], vehicle: str, speed_m_s: float, simple_flight: bool) -> None:
        self._client, self._vehicle = client, vehicle
        self._speed_m_s, self._simple_flight = speed_m_s, simple_flight
        self.landed = False
        self._controlled = False
        self._touched_at_ns = 0

    def state(self) -> RotorState:
        return self._client().rotor_state(self._vehicle)

    def take_control(self) -> bool:
        """Leaves it at rest, and returns whether it has yet to take off. One that has just spawned is still falling."""
        says_landed = self.state().says_landed
        if not self._call("isApiControlEnabled"):  # asking again would idle the motors of a drone that is hovering
            self._call("enableApiControl", True)
        if not self._call("armDisarm", True):
            raise SimulatorFault(f"{self._vehicle} would not arm. Check that its remote control allows API control.")
        self._controlled = True
        self._client().call("simPause", False)
        self._find_footing(self._come_to_rest())
        return self.landed or says_landed

    def put_at(self, pose: Pose) -> None:
        self.landed = False
        self._client().set_pose(self._vehicle, pose)
        for _ in self._ticks(_SETTLING_S):  # its cameras get there only when the simulator next draws
            self._command(np.zeros(3), 0)
            if math.dist(self._client().pose(self._vehicle).position, pose.position) < _HERE_M:
                break
        self._find_footing(self.state().motion)
        if not self.landed:
            self.fly_to(pose)

    def fly_to(self, target: Pose) -> None:
        """Ends at rest there, or `landed` on what it came down onto. Raises `Collision` at any other contact."""
        start = self.state().motion.pose
        self.landed = False
        straight = start.ground_distance(target) < _STRAIGHT_M
        climbing = start.z - target.z > _HERE_M
        sinking_m_s = 0.0  # at its fastest
        for motion in self._ticks(_SETTLING_S + 2 * self._travel_s(start, target)):
            sinking_m_s = max(sinking_m_s, motion.velocity[2])
            contact = self._new_contact()
            if contact and not (climbing and _is_under(contact, start, _HERE_M)):  # that one it is only leaving
                self._require_control()
                gently = straight and not climbing and sinking_m_s < _HARDEST_LANDING_M_S
                if not (gently and _is_under(contact, target, math.inf)):
                    raise self._collided(contact, motion)
                self._land(contact, target)
                return
            if steering.has_arrived(target, motion):
                return
            self._steer(target, motion)
        if not (pose := self.state().motion.pose).near(target, *_NEAR_ENOUGH):
            gap_m = math.dist(pose.position, target.position)
            raise SimulatorFault(
                f"{self._vehicle} stays {gap_m:.1f} m from its next pose, though it has touched nothing. "
                "Check that no other program flies it."
            )

    def leave(self) -> None:
        """Gives up control of a drone that has landed. One in the air is brought to rest, and holds its place.

        It must stay under API control for that: its remote control's idle throttle would let it fall or sink.
        """
        if not self._controlled:
            return
        if self.landed:
            self._call("enableApiControl", False)
            return
        pose = self._come_to_rest().pose
        if self._simple_flight and (yaw := _steady_heading(pose.yaw)) != pose.yaw:
            self._settle_at(pose._replace(yaw=yaw))

    def _require_control(self) -> None:
        if not self._call("isApiControlEnabled"):
            self._controlled = False
            raise SimulatorFault(f"Control of {self._vehicle} was lost: another program took it, or reset the world.")

    def _find_footing(self, motion: Motion) -> None:
        """Finds whether it stands on something. AirSim may report the ground only once, so an old contact counts."""
        self.landed = False
        if contact := self._client().last_contact(self._vehicle):
            self._touched_at_ns = contact.time_ns
            here = math.dist(contact.position, motion.position) < _HERE_M
            self.landed = here and _is_under(contact, motion.pose, _RAISED_M)

    def _travel_s(self, start: Pose, target: Pose) -> float:
        descent_s = (target.z - start.z) / steering.DESCENT_M_S
        return max(math.dist(start.position, target.position) / self._speed_m_s, descent_s)

    def _land(self, contact: Contact, target: Pose) -> None:
        """Lets it settle, reading no contacts: a reading can hide one from AirSim's physics, which must now stop it."""
        for motion in self._ticks(_PRESSING_S):
            if motion.speed_m_s < _STANDING_M_S:
                self.landed = True
                return
            self._command(np.array([0, 0, _PRESSING_M_S]), steering.yaw_rate_to(target, motion))
        raise self._collided(contact, self.state().motion)

    def _collided(self, contact: Contact, motion: Motion) -> Collision:
        """Backs off a little, or it would go on bumping, and returns the collision."""
        north, east, down = (contact.position + _BACKING_OFF_M * contact.normal).tolist()
        self._settle_at(Pose(north, east, down, motion.pose.yaw))
        obstacle = contact.object_name or "something"
        return Collision(f"Collision: {self._vehicle} hit {obstacle!r:.80}.")

    def _come_to_rest(self) -> Motion:
        """Brings it to rest with at least one command, after which the controller holds its place."""
        for tick, motion in enumerate(self._ticks(_SETTLING_S)):
            if tick and steering.is_at_rest(motion):
                break
            self._steer(motion.pose, motion)
        return motion

    def _settle_at(self, target: Pose) -> None:
        for motion in self._ticks(_SETTLING_S):
            if steering.has_arrived(target, motion):
                return
            self._steer(target, motion)

    def _ticks(self, seconds: float) -> Iterator[Motion]:
        for tick in range(1, math.ceil(seconds / steering.TICK_S) + 1):
            if tick % _TICKS_BETWEEN_CHECKS == 0:
                self._require_control()
            yield self.state().motion

    def _steer(self, target: Pose, motion: Motion) -> None:
        velocity = steering.velocity_to(target, motion, self._speed_m_s)
        if self._simple_flight:
            velocity = steering.for_simple_flight(velocity, motion)
        self._command(velocity, steering.yaw_rate_to(target, motion))

    def _command(self, velocity: np.ndarray, yaw_rate_rad_s: float) -> None:
        """Commands one tick. If no other follows, as when this program is killed, the controller holds its place."""
        turning = self._client().structs.struct(wire.YAW_MODE, [True, math.degrees(yaw_rate_rad_s)])
        self._call("moveByVelocity", *velocity.tolist(), steering.TICK_S, _ANY_DIRECTION, turning)

    def _new_contact(self) -> Contact | None:
        contact = self._client().last_contact(self._vehicle)
        if contact is None or contact.time_ns == self._touched_at_ns:
            return None
        self._touched_at_ns = contact.time_ns
        return contact

    def _call(self, method: str, *arguments: Any) -> Any:
        return self._client().call(method, *arguments, self._vehicle)


def _is_under(contact: Contact, pose: Pose, within_m: float) -> bool:
    """Returns whether what was touched could bear a drone at the pose, if that sank by so much."""
    below_m = contact.position[2] - pose.z
    in_line = pose.ground_distance(contact.position.tolist()) < _HERE_M
    return contact.normal[2] <= _UNDERFOOT and in_line and below_m < within_m


def _steady_heading(yaw: float) -> float:
    """Returns the nearest yaw at which simple_flight holds its place.

    Facing 50° to 130° from north, it does not make for its place, or circles it ever wider: by 3 m in two minutes.
    """
    from_north = abs(yaw)
    if _STEADY_HEADING_RAD < from_north <= math.pi / 2:
        return math.copysign(_STEADY_HEADING_RAD, yaw)
    if math.pi / 2 < from_north < math.pi - _STEADY_HEADING_RAD:
        return math.copysign(math.pi - _STEADY_HEADING_RAD, yaw)
    return yaw
