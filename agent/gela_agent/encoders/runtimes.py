"""The frozen ResNets at speed: in float16 on a GPU, through ONNX Runtime on a CPU, and for many callers at once.

bfloat16 and int8 can be faster, but they change the colour features by over a tenth, and by over a half.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from itertools import accumulate, pairwise, starmap
from pathlib import Path

import numpy as np
import torch

from gela_agent.devices import choose_device, on_device
from gela_agent.encoders.resnets import FrozenResNets, colour_digest, depth_digest
from gela_agent.onnx_graphs import onnx_graph
from gela_core.cache import cached
from gela_core.onnx_runtime import open_graph

ColourAndDepth = tuple[np.ndarray, np.ndarray]
# From colour (frames, height, width, 3) in uint8 and depth (frames, height, width, 1), to each one's patches.
Encoder = Callable[[np.ndarray, np.ndarray], ColourAndDepth]
_Shapes = tuple[tuple[int, ...], tuple[int, ...]]  # of one colour frame and one depth frame

_GRAPH, _GRAPH_VERSION = "resnets.onnx", 1
_Due = list[tuple[Future[ColourAndDepth], ColourAndDepth]]


def resnet_encoder(colour_model: str, depth_weights: str, device: str) -> Encoder:
    """Returns the ResNets as an encoder for that device. Several threads may call it at once."""
    if (chosen := choose_device(device)).type == "cuda":
        return HalfPrecision(FrozenResNets(colour_model, depth_weights), chosen)
    return _OnCpu(cache(partial(resnet_graph, colour_model, depth_weights)), torch.get_num_threads())


class HalfPrecision:
    def __init__(self, networks: FrozenResNets, device: torch.device) -> None:
        self._networks, self._device = networks.half().to(device), device
        for weight in (each for each in networks.parameters() if each.ndim == 4):  # as frames and tensor cores have it
            weight.data = weight.data.contiguous(memory_format=torch.channels_last)

    @torch.inference_mode()
    def __call__(self, rgb: np.ndarray, depth: np.ndarray) -> ColourAndDepth:
        colours, depths = self._networks(on_device(rgb, self._device), on_device(depth, self._device))
        return colours.cpu().numpy(), depths.cpu().numpy()


class _OnCpu:
    """Runs the graph with whole frames on each core, since cores that share a frame wait at every layer."""

    def __init__(self, graph: Callable[[_Shapes], Path], cores: int) -> None:
        self._session, self._cores = cache(lambda shapes, threads: open_graph(graph(shapes), threads)), cores

    def __call__(self, rgb: np.ndarray, depth: np.ndarray) -> ColourAndDepth:
        session = self._session((rgb.shape[1:], depth.shape[1:]), self._cores if len(rgb) < self._cores else 1)
        frames = zip(np.asarray(rgb, np.uint8)[:, None], np.asarray(depth, np.float32)[:, None], strict=True)
        with ThreadPoolExecutor(self._cores) as threads:
            encoded = threads.map(partial(session.run, None), ({"rgb": a, "depth": b} for a, b in frames))
            colours, depths = map(np.concatenate, zip(*encoded, strict=True))
        return colours, depths


def resnet_graph(colour_model: str, depth_weights: str, shapes: _Shapes) -> Path:
    """Returns the ResNets' ONNX file. It is made once on each machine, after which `transformers` is not loaded."""

    def export(folder: Path) -> None:
        frames = {"rgb": torch.zeros(2, *shapes[0], dtype=torch.uint8), "depth": torch.zeros(2, *shapes[1])}
        graph = onnx_graph(FrozenResNets(colour_model, depth_weights), frames, ["colours", "depths"], list(frames))
        (folder / _GRAPH).write_bytes(graph.SerializeToString())

    weights = colour_digest(colour_model), depth_digest(depth_weights)
    return cached("resnets", (_GRAPH_VERSION, str(torch.__version__), weights, shapes), export) / _GRAPH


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
