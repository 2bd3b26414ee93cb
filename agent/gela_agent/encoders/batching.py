"""One encoder for many callers."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate, pairwise

import numpy as np

from gela_agent.encoders.runtimes import Encoder

_Features = tuple[np.ndarray, np.ndarray]


class Batching:
    """Frames that come while it is busy are encoded together next. So a lone caller never waits for company."""

    def __init__(self, encode: Encoder, deadline_s: float) -> None:
        self._encode, self._deadline_s, self._thread = encode, deadline_s, ThreadPoolExecutor(1)
        self._waiting = deque[tuple[np.ndarray, np.ndarray, Future[_Features]]]()

    def __call__(self, rgb: np.ndarray, depth: np.ndarray) -> _Features:
        answer = Future[_Features]()
        self._waiting.append((rgb, depth, answer))
        self._thread.submit(self._serve)
        return answer.result(self._deadline_s)

    def _serve(self) -> None:
        if not (batch := [self._waiting.popleft() for _ in range(len(self._waiting))]):
            return
        rgbs, depths, answers = zip(*batch, strict=True)
        try:
            colour, depth = self._encode(np.concatenate(rgbs), np.concatenate(depths))
        except Exception as error:  # it is each caller's to handle
            for answer in answers:
                answer.set_exception(error)
        else:
            for answer, (begin, end) in zip(answers, pairwise([0, *accumulate(map(len, rgbs))]), strict=True):
                answer.set_result((colour[begin:end], depth[begin:end]))
