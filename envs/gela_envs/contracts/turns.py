"""Drawing some agents' frames while the others' are encoded and acted on."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Lock
from typing import Any, TypeVar

import numpy as np

from gela_envs.contracts.world import Arrays

Decision = TypeVar("Decision")


class Turns:
    """The groups of slots that move in turn. In most worlds there is one, and no thread.

    A world whose class has `observe_later`, and that `observes_slowly`, has two. That method takes what it needs from
    the world at once, and returns a function that finishes the observation. This runs in another thread, and so does
    the agent, which is never called twice at once. The order of the turns is fixed, so timing changes no result.
    """

    def __init__(self, world: Any) -> None:
        self._world, self._acting = world, Lock()
        # By the class, since a wrapper round such a world would pass the call on, and skip its own `observe`.
        overlaps = world.agents > 1 and hasattr(type(world), "observe_later") and world.observes_slowly
        half = world.agents // 2
        self.groups = [range(half), range(half, world.agents)] if overlaps else [range(world.agents)]
        self._threads = ThreadPoolExecutor(len(self.groups)) if overlaps else None

    def observe(self, slots: np.ndarray) -> Callable[[], Arrays]:
        if self._threads:
            return self._world.observe_later(slots)
        observation = self._world.observe(slots)
        return lambda: observation

    def begin(self, observed: Callable[[], Arrays], decide: Callable[[Arrays], Decision]) -> Callable[[], Decision]:
        """Returns a function that waits for the decision."""
        work = partial(self._decided, observed, decide)
        return self._threads.submit(work).result if self._threads else work

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown()

    def _decided(self, observed: Callable[[], Arrays], decide: Callable[[Arrays], Decision]) -> Decision:
        observation = observed()
        with self._acting:
            return decide(observation)
