"""Flying the file that `gela export` wrote, with no PyTorch and no server."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gela_core import InputError
from gela_core.onnx_runtime import open_graph
from gela_core.open_envs import require_readable
from gela_core.reading import read_bytes, require_version
from gela_envs.aerial.encoders import HANDCRAFTED_ENCODERS
from gela_envs.contracts.world import Arrays
from gela_sim_bridge.policy.protocol import Description

VERSION_KEY, VERSION = "gela_export_version", 1
LAST, NEXT = "last_", "next_"  # before the names of a memory's parts, as inputs and as outputs

_LIMIT_BYTES = 2**31  # ONNX's own
_TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64}


def is_exported(policy: object) -> bool:
    return isinstance(policy, str | Path) and Path(policy).suffix.lower() == ".onnx"


class ExportedPolicy:
    """A `gela_envs.Agent`. Open its world with `served_settings(policy.description, "aerial")`."""

    def __init__(self, path: str | Path, threads: int = 0) -> None:
        """Reads the file. With 0 `threads`, it runs on every core."""
        path = Path(path).expanduser()
        self.__setstate__((path, read_bytes(path, "an exported policy", _LIMIT_BYTES), threads))

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        if all(memory is None for memory in memories):
            require_readable(observation, self.description.require_fit_env)
        steps = [self._step(observation, row, memory) for row, memory in enumerate(memories)]
        return np.concatenate([logits for logits, _ in steps]), [memory for _, memory in steps]

    def word_in_hand(self, memory: Arrays) -> int | None:
        return int(memory[LAST + "belief"].argmax()) if LAST + "belief" in memory else None

    def _step(self, observation: Arrays, row: int, memory: Arrays | None) -> tuple[np.ndarray, Arrays]:
        ids, frames = observation["instruction"][row], (observation[name][row : row + 1] for name in ("rgb", "depth"))
        inputs = {
            "first": np.array(memory is None),
            "instruction": ids[ids != 0].astype(np.int64),
            "previous_action": observation["previous_action"][row : row + 1].astype(np.int64),
        }
        if self._encode:
            colour, depth = (each.astype(np.float32) for each in self._encode(*frames))
            inputs |= {"colour_features": colour, "depth_features": depth}
        else:
            inputs |= zip(("rgb", "depth"), frames, strict=True)
        logits, *parts = self._session.run(None, inputs | (memory or self._blank))
        return logits, dict(zip(self._blank, parts, strict=True))

    def __getstate__(self) -> tuple[Path, bytes, int]:
        """Returns the graph itself with its path, since actors share no disk."""
        return self._state

    def __setstate__(self, state: tuple[Path, bytes, int]) -> None:
        path, graph, threads = self._state = state
        try:
            self._session = open_graph(graph, threads)
        except ModuleNotFoundError:
            raise
        except Exception as error:  # its errors have no base class of their own
            raise InputError(f"{path} is not a whole ONNX graph ({error}). Copy or export it again.") from None
        notes = self._session.get_modelmeta().custom_metadata_map
        require_version(path, "exported policy", notes.get(VERSION_KEY), VERSION)
        self.description = msgspec.json.decode(notes["description"], type=Description)
        self._encode = HANDCRAFTED_ENCODERS.get(notes["encoder"])
        self._blank = {
            each.name: np.zeros([size if isinstance(size, int) else 0 for size in each.shape], _TYPES[each.type])
            for each in self._session.get_inputs()
            if each.name.startswith(LAST)
        }
