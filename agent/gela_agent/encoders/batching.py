"""One encoder for many callers."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate, pairwise, starmap

import numpy as np

from gela_agent.encoders.runtimes import ColourAndDepth, Encoder

_Due = list[tuple[Future[ColourAndDepth], ColourAndDepth]]


class Batching:
    """Encodes together the frames that come while it is busy, so a lone caller never waits for company."""

    def __init__(self, encode: Encoder, deadline_s: float) -> None:
        self._encode, self._deadline_s, self._thread = encode, deadline_s, ThreadPoolExecutor(1)
        self._waiting = deque[tuple[np.ndarray, np.ndarray, Future[ColourAndDepth]]]()

    def __call__(self, rgb: np.ndarray, depth: np.ndarray) -> ColourAndDepth:
        answer = Future[ColourAndDepth]()
        self._waiting.append((rgb, depth, answer))
        self._thread.submit(self._serve)
        return answer.result(self._deadline_s)

    def _serve(self) -> None:
        """Encodes all that waits. Callers are woken once the next batch is ready, since they would hold the GIL."""
        due: _Due = []
        while batch := [self._waiting.popleft() for _ in range(len(self._waiting))]:
            rgbs, depths, answers = zip(*batch, strict=True)
            try:
                frames = np.concatenate(rgbs), np.concatenate(depths)
                _hand_over(due)
                colour, depth = self._encode(*frames)
            except Exception as error:  # it is each caller's to handle
                for answer in answers:
                    answer.set_exception(error)
            else:
                rows = starmap(slice, pairwise([0, *accumulate(map(len, rgbs))]))
                due += zip(answers, ((colour[each], depth[each]) for each in rows), strict=True)
        _hand_over(due)


def _hand_over(due: _Due) -> None:
    for answer, features in due:
        answer.set_result(features)
    due.clear()
