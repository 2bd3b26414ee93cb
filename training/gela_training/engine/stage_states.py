"""What stages keep between their steps, as it stood at the latest update."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

import msgspec
from torch import Tensor

from gela_core import InputError
from gela_training.stages.stage import Stage


class StageStates:
    """They are copied at each update, since a run may be stopped and saved while a stage is part of the way on."""

    def __init__(self, values: dict[str, dict[str, Any]], tensors: Mapping[str, Tensor]) -> None:
        """`values`, by stage, are changed in place. `tensors` are a checkpoint's."""
        self._values = values
        self.tensors = {name: tensor for name, tensor in tensors.items() if name.startswith("stage.")}

    def note(self, name: str, stage: Stage) -> None:
        if not (state := stage.state_dict()) and name not in self._values:
            return
        tensors = {key: value for key, value in state.items() if isinstance(value, Tensor)}
        values = {key: _as_saved(name, key, value) for key, value in state.items() if key not in tensors}
        self._values[name] = values
        self.tensors = {key: value for key, value in self.tensors.items() if not key.startswith(f"stage.{name}.")}
        self.tensors |= {f"stage.{name}.{key}": value.detach().clone() for key, value in tensors.items()}

    def restore(self, stages: Mapping[str, Stage]) -> None:
        for name in stages.keys() & self._values.keys():
            prefix, device = f"stage.{name}.", stages[name].setup.policy.device
            own = {key: value for key, value in self.tensors.items() if key.startswith(prefix)}
            tensors = {key.removeprefix(prefix): value.to(device, copy=True) for key, value in own.items()}
            stages[name].load_state_dict(deepcopy(self._values[name]) | tensors)


def _as_saved(stage: str, key: str, value: Any) -> Any:
    with suppress(TypeError):
        if (saved := msgspec.json.decode(msgspec.json.encode(value))) == value:
            return saved
    raise InputError(
        f"`{key}` in the state of the stage {stage} would not come back the same. Keep it as a tensor, or as JSON's "
        "values: finite numbers, text, None, lists, and dicts whose keys are text."
    )
