"""Runs `gela fly` with a list of actions for a policy, and watches the drone over a connection of its own."""

import io
import json
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from gela_cli.main import main
from gela_envs.aerial.actions import ACTIONS, STEP_LIMIT, STOP
from gela_envs.aerial.records import unlabelled_record
from gela_sim_bridge.airsim.client import AirSimClient
from gela_sim_bridge.airsim.settings import Settings
from gela_sim_bridge.airsim.structs import Contact, Motion, RotorState
from gela_sim_bridge.policy import protocol
from gela_sim_bridge.pose import Pose
from gela_sim_bridge.simulator import airsim_address

_WATCH_S, _WATCH_DEADLINE_S = 0.005, 600
_SEEN = {"instruction": np.zeros(8, np.int32), "rgb": np.zeros((16, 16, 3), np.uint8), "depth": np.zeros((16, 16, 1))}
_DESCRIPTION = protocol.Description(
    task="aerial",
    actions=ACTIONS,
    observation=protocol.layouts(_SEEN),
    vocabulary=("<PAD>", "<UNK>", "fly"),
    truncation="keep_ends",
    max_steps=STEP_LIMIT,
    weights_version=0,
    limits=protocol.ServerLimits(),
)


@dataclass(frozen=True)
class Flown:
    code: int
    printed: str  # to both outputs
    record: dict[str, Any]  # of flight.json
    frames: list[RotorState]  # as each frame reached the policy
    track: list[RotorState]  # from before the command until after it
    contact: Contact | None  # the last, if there was one after the first frame

    @property
    def end(self) -> Motion:
        return self.track[-1].motion

    @property
    def positions(self) -> np.ndarray:
        return np.array([each.motion.position for each in self.track])

    @property
    def step_times_s(self) -> np.ndarray:
        """Simulated, from each frame to the next."""
        return np.diff([each.time_ns for each in self.frames]) / 1e9

    def during(self, step: int) -> list[Motion]:
        """Returns what was seen from that step's frame until the next, or until the end."""
        began_ns, ended_ns, *_ = (each.time_ns for each in [*self.frames[step:], self.track[-1]])
        return [each.motion for each in self.track if began_ns <= each.time_ns <= ended_ns]

    def overshoot_m(self, step: int) -> float:
        """Returns how far it went past the pose that the step commanded."""
        origin, target = np.array(self.record["trajectory"])[step : step + 2, :3]
        direction = (target - origin) / max(np.linalg.norm(target - origin), 1e-9)
        return max(0.0, *((each.position - target) @ direction for each in self.during(step)))


class Rig:
    def __init__(self, address: str, vehicle: str | None = None) -> None:
        self.address, self.client = address, AirSimClient(*airsim_address(address))
        self.vehicle = vehicle or self.client.vehicles()[0]
        self.settings = Settings.parse(self.client.settings(), address)

    def close(self) -> None:
        self.client.close()

    def state(self) -> RotorState:
        return self.client.rotor_state(self.vehicle)

    def reset(self) -> None:
        """Puts every vehicle back where it spawned, and lets it come to rest."""
        self.client.call("simPause", False)
        self.client.call("reset")
        self.watch(1.0)

    def watch(self, seconds: float) -> np.ndarray:
        """Lets so much simulated time pass, and returns the drone's positions meanwhile."""
        self.client.call("simPause", False)
        states, deadline = [self.state()], time.monotonic() + _WATCH_DEADLINE_S
        while states[-1].time_ns - states[0].time_ns < seconds * 1e9:
            if time.monotonic() > deadline:
                raise TimeoutError("The simulator's clock is too slow to wait for.")
            time.sleep(_WATCH_S)
            states.append(self.state())
        return np.array([each.motion.position for each in states])

    def fly(self, actions: Sequence[int], start: Pose | None = None, *flags: object) -> Flown:
        """Flies the actions and then stops: from `start`, or else from where the drone is."""
        script = _Script(actions, self)
        with (
            tempfile.TemporaryDirectory() as scratch,
            patch("gela_cli.flying.fly._agent", return_value=nullcontext((script, _DESCRIPTION))),
            redirect_stdout(io.StringIO()) as printed,
            redirect_stderr(printed),
        ):
            out = Path(scratch, "flight")
            where = ["--simulator", self.address, "--vehicle", self.vehicle, "--out", out]
            with self._tracking() as track:
                code = main(list(map(str, ["fly", "script", *where, *self._beginning(start, Path(scratch)), *flags])))
            records = json.loads((out / "flight.json").read_text()) if (out / "flight.json").exists() else {}
        contact = self.client.last_contact(self.vehicle)
        touched = contact is not None and script.frames and contact.time_ns > script.frames[0].time_ns
        record = next(iter(records.values()), {})
        return Flown(code, printed.getvalue(), record, script.frames, track, contact if touched else None)

    def _beginning(self, start: Pose | None, folder: Path) -> list[object]:
        if start is None:
            return ["--instruction", "fly"]
        episode = unlabelled_record("scripted", "", self.settings.gela_scene or 0, "fly", start)
        (folder / "test.json").write_text(json.dumps({"episodes": [episode]}))
        return ["--data", folder, "--split", "test", "--episode", "scripted"]

    @contextmanager
    def _tracking(self) -> Iterator[list[RotorState]]:
        track, over = [self.state()], threading.Event()

        def follow() -> None:
            with closing(AirSimClient(*airsim_address(self.address))) as client:
                while not over.wait(_WATCH_S):
                    track.append(client.rotor_state(self.vehicle))

        (thread := threading.Thread(target=follow)).start()
        try:
            yield track
        finally:
            over.set()
            thread.join(60)
        track.append(self.state())


class _Script:
    """An agent whose memory is the number of its next action."""

    def __init__(self, actions: Sequence[int], rig: Rig) -> None:
        self._actions, self._rig = [*actions, STOP], rig
        self.frames: list[RotorState] = []

    def act(self, observation: Any, memories: Sequence[int | None]) -> tuple[np.ndarray, list[int]]:
        step = memories[0] or 0
        self.frames[step:] = [self._rig.state()]  # which drops those of an earlier episode
        action = self._actions[min(step, len(self._actions) - 1)]
        return np.eye(ACTIONS)[[action]], [step + 1]
