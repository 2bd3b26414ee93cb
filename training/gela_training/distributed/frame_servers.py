"""The frozen frame encoder, shared by all the actors of a node.

It runs on their node, so frames cross no network.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from threading import Lock
from typing import Any

import numpy as np
import torch

from gela_agent import Eyes
from gela_agent.encoders.batching import Batching
from gela_agent.encoders.runtimes import ColourAndDepth, Encoder
from gela_core import InputError
from gela_training.distributed import local_ray
from gela_training.distributed.frame_lines import Line, open_line, serve_line
from gela_training.distributed.placement import Seat, cores_here

_DEADLINE_S = 3600  # the first frames on a machine wait for the model's download
_RETRIES = 3

Opener = Callable[[Eyes, str], Encoder]  # it is given the device


class FrameServers:
    """Each starts when an actor first needs it. Ray replaces one that dies, and sends the frames again."""

    def __init__(self, actors: int, opener: Opener = Eyes.encoder_on) -> None:
        self._settings: dict[str, Any] = {
            "max_concurrency": 2 * actors,
            "max_restarts": -1,
            "max_task_retries": _RETRIES,
        }
        self._opener, self._servers = opener, dict[str, Any]()

    def at(self, seat: Seat) -> "FrameClient":
        if seat.node_id not in self._servers:
            self._servers[seat.node_id] = local_ray.start_actor(
                FrameServer, seat.node_id, self._opener, **self._settings
            )
        return FrameClient(self._servers[seat.node_id])

    def close(self) -> None:
        import ray

        for server in self._servers.values():
            ray.kill(server)


class FrameServer:
    def __init__(self, opener: Opener) -> None:
        self._opener, self._opening = opener, Lock()
        self._encoder = cache(self._open)

    def encode(self, eyes: Eyes, device: str, rgb: np.ndarray, depth: np.ndarray, path: str) -> ColourAndDepth:
        """These frames, and later those that come by the line at `path`."""
        with self._opening:
            encoder = self._encoder(eyes, device)
        features = encoder(rgb, depth)
        serve_line(path, encoder, _DEADLINE_S)
        return features

    def _open(self, eyes: Eyes, device: str) -> Encoder:
        torch.set_num_threads(cores_here())  # Ray gives one to an actor that reserves none
        return Batching(self._opener(eyes, device_here(device)), _DEADLINE_S)


def device_here(device: str) -> str:
    """Returns the run's device on this node. A node that lacks that GPU uses its first, or else its CPU."""
    gpus = 0 if device == "cpu" else torch.cuda.device_count()
    if not gpus:
        return "cpu"
    number = int(device.partition(":")[2] or 0)
    return f"cuda:{number if number < gpus else 0}"


class FrameClient:
    """Several threads may call it at once, and each takes a line."""

    def __init__(self, server: Any) -> None:
        self.server, self._idle = server, defaultdict[tuple[Eyes, str], list[Line]](list)

    def __call__(self, eyes: Eyes, device: str, rgb: np.ndarray, depth: np.ndarray) -> ColourAndDepth:
        idle = self._idle[eyes, device]
        try:
            features = (line := idle.pop()).ask(rgb, depth)
        except (IndexError, OSError):  # there is none yet, or it is broken
            line, features = open_line(partial(self._through_ray, eyes, device, rgb, depth), _DEADLINE_S)
        idle.append(line)
        return features

    def _through_ray(self, *arguments: object) -> ColourAndDepth:
        import ray

        try:
            return ray.get(self.server.encode.remote(*arguments), timeout=_DEADLINE_S)
        except ray.exceptions.RayTaskError as error:
            raise error.cause if isinstance(error.cause, InputError | ModuleNotFoundError) else error from None
        except ray.exceptions.RayError as error:
            fault = str(error).partition("\n")[0]
            raise ChildProcessError(f"The frame encoder keeps failing. Check the memory. Last time: {fault}") from None
