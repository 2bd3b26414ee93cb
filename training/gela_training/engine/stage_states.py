"""What stages keep between their steps, as it stood at the latest update."""

from collections.abc import Mapping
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
        try:
            values = msgspec.json.decode(msgspec.json.encode({key: state[key] for key in state if key not in tensors}))
        except TypeError as error:
            raise InputError(
                f"The state of the stage {name} can hold only tensors and JSON's values. {error}"
            ) from None
        self._values[name] = values
        self.tensors = {key: value for key, value in self.tensors.items() if not key.startswith(f"stage.{name}.")}
        self.tensors |= {f"stage.{name}.{key}": value.detach().clone() for key, value in tensors.items()}

    def restore(self, stages: Mapping[str, Stage]) -> None:
        for name in stages.keys() & self._values.keys():
            prefix, device = f"stage.{name}.", stages[name].setup.policy.device
            own = {key: value for key, value in self.tensors.items() if key.startswith(prefix)}
            tensors = {key.removeprefix(prefix): value.to(device, copy=True) for key, value in own.items()}
            stages[name].load_state_dict(deepcopy(self._values[name]) | tensors)
