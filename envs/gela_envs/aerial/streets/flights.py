"""The teacher's flight along a route, and the junctions and places that it passes."""

import math
from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from gela_envs.aerial.actions import STEP_LIMIT, STOP, after
from gela_envs.aerial.labels.phrases import FlightPhrase, Seen
from gela_envs.aerial.landmarks import in_frame
from gela_envs.aerial.records import reference_rows, unlabelled_record
from gela_envs.aerial.streets.graph import StreetGraph
from gela_envs.aerial.teachers.streets import StreetFollower
from gela_sim_bridge.city.terrain import BASE_M
from gela_sim_bridge.maps.features import along, distances_along, points_at
from gela_sim_bridge.maps.scene import MapScene
from gela_sim_bridge.pose import Pose

HEIGHT_M = 3.0  # of every flight: below the lights, and level with the signs

_STRAIGHT_M = 2.5  # a leg strays no farther from its route
_ONE_JUNCTION_M = 25.0  # nodes so near each other along a route are one junction, as on a divided road
_ONE_CROSSING_M = 12.0  # and those that are farther apart within it are its crossings, one for each side of that road
_ITS_LIGHT_M = 18.0
_ARM_M = 20.0  # a street's direction at a junction is taken over so much of it
_TURN_RAD = math.radians(40)
_FRONT_M = 2.5  # half the width of the box round a sign
_MOST_BOXES = 4  # of one place


class Junction(NamedTuple):
    at_m: float  # along the route
    row: int  # the last of the flight's poses there
    turn: str  # "left" or "right", or "" for straight on
    arms: frozenset[str]  # the ways on from it, likewise
    has_light: bool
    turn_rad: float = 0.0
    is_double: bool = False  # it has more than one crossing


class Passed(NamedTuple):
    """A place whose sign a flight sees."""

    name: str
    kind: str
    at_m: float  # where along the route it is nearest
    row: int  # the last of the flight's poses there
    gap_m: float
    point: tuple[float, float]  # of its nearest sign
    sightings: list[tuple[int, int]]  # a row, and the sign that is seen from it


class Streetscape:
    """A scene, with what all flights in it share."""

    def __init__(self, scene: MapScene) -> None:
        self.scene = scene
        self.graph = StreetGraph(scene.streets)
        self.lights = KDTree(scene.lights)


class StreetFlight:
    def __init__(self, streets: Streetscape, nodes: list[int], heading_rad: float | None = None) -> None:
        """Flies along the nodes. With no heading, it begins facing along them."""
        self.streets, self.nodes = streets, nodes
        self.line = streets.graph.nodes[nodes]
        self._reached_m = distances_along(self.line)
        self.length_m = self._reached_m.item(-1)
        corners = cv2.approxPolyDP(self.line.astype(np.float32), _STRAIGHT_M, closed=False)[:, 0]
        self.waypoints = np.column_stack([corners, np.full(len(corners), -HEIGHT_M)]).round(2)
        if heading_rad is None:
            heading_rad = self.course_rad(0, _ARM_M)
        north, east = self.line[0].tolist()
        self.poses = [Pose(north, east, -HEIGHT_M, math.remainder(heading_rad, math.tau))]
        self.actions: list[int] = []
        teacher = StreetFollower(self.waypoints)
        while len(self.actions) < STEP_LIMIT and (action := teacher.label(self.poses[-1])) != STOP:
            self.actions.append(action)
            self.poses.append(after(self.poses[-1], action))
        self.last_row = len(self.poses) - 1
        self._positions = np.array(self.poses)[:, :2]
        self._boxes: dict[tuple[float, float], list[Seen]] = {}  # by a place's point
        self._arrivals: dict[float, Pose] = {}  # by how far along the route they are

    def record(self, episode_id: str, flight_id: str, text: str, phrases: list[FlightPhrase]) -> dict[str, Any]:
        """Returns an episode as its file has it."""
        told = unlabelled_record(episode_id, flight_id, self.streets.scene.number, text, self.poses[0])
        return told | self._labels | {"phrases": phrases}

    @cached_property
    def _labels(self) -> dict[str, Any]:
        return {
            "goals": [{"position": [*self.line[-1].tolist(), -HEIGHT_M]}],
            "reference_path": np.round(reference_rows(self.poses), 4).tolist(),
            "actions": [*self.actions, STOP],
            "waypoints": self.waypoints.tolist(),
        }

    def point_at(self, at_m: float) -> np.ndarray:
        return points_at(self.line, np.array(at_m))

    def course_rad(self, from_m: float, to_m: float) -> float:
        north, east = np.diff(points_at(self.line, np.array([from_m, to_m])), axis=0)[0].tolist()
        return math.atan2(east, north)

    def seen_from(self, at_m: float, point: tuple[float, float]) -> tuple[float, float]:
        """Returns how far ahead and how far right a point is, for one who arrives at a place along the route."""
        if at_m not in self._arrivals:
            north, east = self.point_at(at_m).tolist()
            course_rad = self.course_rad(at_m - _ARM_M, max(at_m, _ARM_M / 2))
            self._arrivals[at_m] = Pose(north, east, 0, course_rad)
        pose = self._arrivals[at_m]
        bearing_rad, distance_m = pose.bearing(point), pose.ground_distance(point)
        return distance_m * math.cos(bearing_rad), distance_m * math.sin(bearing_rad)

    def row_at(self, point: np.ndarray) -> int:
        """Returns the last row at the position that is nearest to a point."""
        gaps_m = np.linalg.norm(self._positions - point, axis=1)
        return len(gaps_m) - 1 - int(gaps_m[::-1].argmin())

    @cached_property
    def junctions(self) -> list[Junction]:
        """The junctions that it passes, in order. A light between two counts as one, and so does a sharp bend."""
        return self._grouped(_ONE_JUNCTION_M)

    @cached_property
    def crossings(self) -> list[Junction]:
        """The same, for one who counts each side of a divided road."""
        return self._grouped(_ONE_CROSSING_M)

    @cached_property
    def _light_gaps_m(self) -> np.ndarray:
        return self.streets.lights.query(self.line)[0]

    @cached_property
    def _marked(self) -> list[int]:
        """The places in its list of nodes that have a junction, a light or a sharp bend."""
        gaps_m = self._light_gaps_m
        around_m = np.pad(gaps_m, 1, constant_values=np.inf)
        passes_light = (gaps_m < _ITS_LIGHT_M / 2) & (gaps_m <= np.minimum(around_m[:-2], around_m[2:]))
        return np.flatnonzero(self.streets.graph.is_junction[self.nodes] | passes_light | self._bends()).tolist()

    def _grouped(self, within_m: float) -> list[Junction]:
        groups: list[list[int]] = []
        for index in self._marked:
            if groups and self._reached_m[index] - self._reached_m[groups[-1][0]] < within_m:
                groups[-1].append(index)
            else:
                groups.append([index])
        earlier_m = [-math.inf, *(self._reached_m.item(each[-1]) for each in groups)]
        later_m = [*(self._reached_m.item(each[0]) for each in groups[1:]), math.inf]
        return list(map(self._junction, groups, earlier_m, later_m))

    def junction_ahead(self, most_m: float) -> Junction | None:
        """Returns the junction that the street leads to beyond the goal, if one is so near."""
        graph = self.streets.graph
        before, node = self.nodes[-2:]
        gone_m = 0.0
        while gone_m < most_m:
            onward = [other for other in graph.neighbours(node) if other != before]
            if gone_m and len(onward) > 1:
                has_light = self.streets.lights.query(graph.nodes[node])[0] < _ITS_LIGHT_M
                return Junction(self.length_m + gone_m, self.last_row, "", frozenset(), bool(has_light))
            if len(onward) != 1:
                break
            before, node = node, onward[0]
            gone_m += math.dist(graph.nodes[before], graph.nodes[node])
        return None

    def _bends(self) -> np.ndarray:
        """Tells at which of its nodes the route turns sharply."""
        ways = np.diff(self.waypoints[:, 0] + 1j * self.waypoints[:, 1])
        sharp = self.waypoints[1:-1, :2][np.abs(np.angle(ways[1:] * ways[:-1].conj())) > _TURN_RAD]
        return (np.abs(self.line[:, None] - sharp) < 0.1).all(axis=2).any(axis=1)

    def _junction(self, group: list[int], from_m: float, to_m: float) -> Junction:
        """Returns a group's junction. Its turn is measured between its neighbours, so that no turn counts twice."""
        first, last = group[0], group[-1]
        has_light = bool(self._light_gaps_m[group].min() < _ITS_LIGHT_M)
        graph = self.streets.graph
        enters_m, leaves_m = self._reached_m[[first, last]].tolist()
        arriving_rad = self.course_rad(max(enters_m - _ARM_M, from_m), enters_m) if first else self.poses[0].yaw
        goes_on = self.length_m - leaves_m > _ARM_M / 4
        leaving_rad = self.course_rad(leaves_m, min(leaves_m + _ARM_M, to_m)) if goes_on else arriving_rad
        turn_rad = math.remainder(leaving_rad - arriving_rad, math.tau)
        turn = _side(turn_rad)
        inside = self.nodes[max(first - 1, 0) : last + 1]
        arms = {turn} if goes_on else set()
        for node in self.nodes[first : last + 1]:
            for other in set(graph.neighbours(node)).difference(inside):
                north, east = (graph.nodes[other] - graph.nodes[node]).tolist()
                arms.add(_side(math.atan2(east, north) - arriving_rad))
        row = max(self.row_at(self.line[first]), self.row_at(self.line[last]))
        is_double = leaves_m - enters_m >= _ONE_CROSSING_M
        return Junction((enters_m + leaves_m) / 2, row, turn, frozenset(arms), has_light, turn_rad, is_double)

    @cached_property
    def places(self) -> list[Passed]:
        """The places whose signs it sees, in the order that it passes them."""
        scene = self.streets.scene
        sightings = defaultdict(list)  # by place
        for row, pose in enumerate(self.poses):
            for sign in scene.signs.in_sight(scene.city, pose):
                sightings[scene.signs.owners.item(sign)].append((row, sign))
        line = along(self.line, 2.0)
        passed = []
        for place, seen in sightings.items():
            points = scene.signs.points[sorted({sign for _, sign in seen})]
            gaps_m = np.linalg.norm(line[:, None] - points, axis=2)
            nearest, sign = np.unravel_index(gaps_m.argmin(), gaps_m.shape)
            at_m = self.length_m * int(nearest) / max(len(line) - 1, 1)
            name, kind = scene.signs.places[place]
            row, gap_m = self.row_at(line[nearest]), gaps_m.item(nearest, sign)
            passed.append(Passed(name, kind, at_m, row, gap_m, tuple(points[sign].tolist()), seen))
        return sorted(passed, key=lambda each: each.at_m)

    def boxes(self, place: Passed) -> list[Seen]:
        """Returns the box round a place's sign in a few of the frames that show it, the latest ones."""
        if place.point not in self._boxes:
            seen = []
            for row, sign in place.sightings[::-2]:
                north, east = self.streets.scene.signs.points[sign].tolist()
                if abs(self.poses[row].bearing((north, east))) > math.pi / 4:
                    continue
                corners = (north - _FRONT_M, east - _FRONT_M, -BASE_M), (north + _FRONT_M, east + _FRONT_M, 0.0)
                if box := in_frame(corners, self.poses[row]):
                    seen.append(Seen(row, tuple(np.round(box, 3).tolist())))
                if len(seen) == _MOST_BOXES:
                    break
            self._boxes[place.point] = seen[::-1]
        return self._boxes[place.point]


def _side(turn_rad: float) -> str:
    turn_rad = math.remainder(turn_rad, math.tau)
    if abs(turn_rad) < _TURN_RAD:
        return ""
    return "right" if turn_rad > 0 else "left"
