"""The vehicles of `gela sim`: a camera that stays where it is put, and a quadrotor that has weight."""

import math
import time
from concurrent.futures import Future

import numpy as np
from scipy.spatial.transform import Rotation

from gela_sim_bridge.airsim.structs import Contact, Motion
from gela_sim_bridge.city.terrain import City
from gela_sim_bridge.city_server.airframe import STEP_S, Airframe
from gela_sim_bridge.city_server.controller import FlightController
from gela_sim_bridge.city_server.manoeuvres import PERIOD_S, Manoeuvre
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import CELL_M

ORIGIN = Pose(0, 0, 0, 0)
_STEPS_IN_A_PERIOD = round(PERIOD_S / STEP_S)


def spawn(city: City) -> Pose:
    """Returns the pose at the city's start, on whatever stands there."""
    square = city.cells(np.array(city.start[:2]))
    stands = city.near_ground.undersides_m[square] == 0
    return city.start.moved(down_m=-float(city.heights_m[square] * stands))


class FloatingCamera:
    tilt_rad = (0.0, 0.0)

    def __init__(self, city: City) -> None:
        self._city = city
        self.reset()

    def reset(self) -> None:
        self.pose, self.controlled = spawn(self._city), False

    def place(self, pose: Pose) -> None:
        self.pose = pose

    def control(self, enabled: bool) -> None:
        self.controlled = enabled

    def motion(self) -> Motion:
        still = np.zeros(3)
        return Motion(np.array(self.pose.position), Rotation.from_euler("Z", self.pose.yaw), still, still, still)

    def read_contact(self) -> tuple[bool, Contact | None]:
        """Tells whether the vehicle is inside something now. A teleport meets nothing on its way."""
        cell = np.ceil(np.divide(self.pose.position, CELL_M)).astype(np.int64) - 1  # resting on the ground is not
        if not self._city.solid(cell, (1, 1, 1)).item():
            return False, None
        return True, Contact(time.time_ns(), np.zeros(3), np.array(self.pose.position), "city")


class Quadrotor:
    """A simulated multirotor. It is used only inside its clock's `present`."""

    def __init__(self, city: City, gamepad: bool) -> None:
        self._city, self.gamepad = city, gamepad
        self._manoeuvre: tuple[Manoeuvre, Future[bool]] | None = None
        self._steps = 0  # of that manoeuvre
        self.answers: list[tuple[Future[bool], bool]] = []  # of manoeuvres that have ended, for the clock to send
        self.left_alone_at = -math.inf  # when it was last told something, or finished it, on the monotonic clock
        self.reset()

    @property
    def pose(self) -> Pose:
        return self.airframe.pose

    @property
    def tilt_rad(self) -> tuple[float, float]:
        """Returns its pitch and roll."""
        roll, pitch, _ = self.airframe.angles_rad.tolist()
        return pitch, roll

    @property
    def controlled(self) -> bool:
        return self.controller.controlled

    @property
    def busy(self) -> bool:
        return self._manoeuvre is not None

    def reset(self) -> None:
        self.cancel()
        self.airframe = Airframe(self._city, spawn(self._city))
        self.airframe.contact = Contact(1, np.array([0.0, 0.0, -1.0]), self.airframe.position, "city")
        self.controller = FlightController(self.airframe, self.gamepad)
        self._contact_read: Contact | None = None

    def place(self, pose: Pose) -> None:
        """Teleports it. Uncontrolled, it hangs there, so that `gela eval` can move it; AirSim's would fall."""
        self.airframe.place(pose)
        if not self.controlled:
            self.airframe.rest()
        self.left_alone_at = time.monotonic()

    def control(self, enabled: bool) -> None:
        self.controller.control(enabled)
        self.airframe.resting = False
        self.left_alone_at = time.monotonic()

    def motion(self) -> Motion:
        airframe = self.airframe
        rotation = Rotation.from_matrix(airframe.axes)
        return Motion(airframe.position, rotation, airframe.velocity, airframe.turning_rad_s, airframe.acceleration)

    def read_contact(self) -> tuple[bool, Contact | None]:
        """Returns whether it has touched anything since the last reading or rests on it, and its latest contact."""
        contact = self.airframe.contact
        rests_there = contact is not None and self.airframe.resting and contact.position is self.airframe.position
        is_news = contact is not self._contact_read
        self._contact_read = contact
        return is_news or rests_there, contact

    def begin(self, manoeuvre: Manoeuvre) -> Future[bool]:
        """Starts a manoeuvre, which ends the one before it."""
        self.cancel()
        answer = Future[bool]()
        self._manoeuvre, self._steps = (manoeuvre, answer), 0
        self._guide()
        return answer

    def cancel(self) -> None:
        self._end(answer=False)

    def step(self, now_ns: int) -> None:
        self.controller.step(now_ns)
        self._steps += 1
        if self._steps % _STEPS_IN_A_PERIOD == 0:
            self._guide()

    def _guide(self) -> None:
        if self._manoeuvre:
            try:
                next(self._manoeuvre[0])
            except StopIteration as ended:
                self._end(ended.value)

    def _end(self, answer: bool) -> None:
        if self._manoeuvre:
            self.answers.append((self._manoeuvre[1], answer))
            self._manoeuvre = None
            self.left_alone_at = time.monotonic()
