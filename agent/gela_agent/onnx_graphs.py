"""From a PyTorch module to an ONNX graph, with stand-ins for the two layers that the exporter cannot write."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Model = TypeVar("Model", bound=nn.Module)


def onnx_graph(module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str], varying: Sequence[str]) -> Any:
    """Returns a `ModelProto`. `inputs` are examples, in the order of the module's arguments.

    Those named in `varying` share their first axis, which may take any length.
    """
    import onnxscript  # noqa: F401 (so that it is named if it is missing)
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    shapes, rows = torch.export.ShapesCollection(), torch.export.Dim("rows")
    for name in varying:
        shapes[inputs[name]] = {0: rows}
    for name in ("torch.onnx._internal", "onnx_ir"):  # they list each operator they lack, and each saving they skip
        logging.getLogger(name).setLevel(logging.ERROR)
    examples = tuple(inputs.values())
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            examples,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=shapes.dynamic_shapes(module, examples),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # each node has a traceback, with this machine's paths
    return program.model_proto


def exportable(model: Model) -> Model:
    """Returns a copy with the stand-ins, which is good only for the exporter."""
    model = deepcopy(model).eval().requires_grad_(False)
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.LSTM):
                setattr(parent, name, _Lstm(layer))
            elif isinstance(layer, nn.AdaptiveMaxPool2d):
                setattr(parent, name, _MaxPool(layer))
    return model


class _Lstm(nn.Module):
    """ONNX's own operator, for one layer and one sequence. The exporter's form is fixed to its example's length."""

    def __init__(self, lstm: nn.LSTM) -> None:
        super().__init__()
        self.hidden_size, self._directions = lstm.hidden_size, 1 + lstm.bidirectional
        # PyTorch's gates are input, forget, cell and output. ONNX has the last of those second.
        parts = (
            torch.stack([each.unflatten(0, (4, -1))[[0, 3, 1, 2]].flatten(0, 1) for each in directions])
            for directions in zip(*lstm.all_weights, strict=True)
        )
        inputs, recurrent, *biases = parts
        self.weights = nn.ParameterList([inputs, recurrent, torch.cat(biases, dim=1)])

    def forward(self, x: Tensor, start: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        state = (self._directions, 1, self.hidden_size)
        outputs, hidden, cell = torch.onnx.ops.symbolic_multi_out(
            "LSTM",
            [x.transpose(0, 1), *self.weights, *((None, *start) if start else ())],
            {"hidden_size": self.hidden_size, "direction": ("forward", "bidirectional")[self._directions - 1]},
            dtypes=[x.dtype] * 3,
            shapes=[(x.shape[1], *state), state, state],
        )
        return outputs.flatten(1)[None], (hidden, cell)


class _MaxPool(nn.Module):
    def __init__(self, pool: nn.AdaptiveMaxPool2d) -> None:
        super().__init__()
        self._grid: tuple[int, ...] = pool.output_size  # type: ignore[assignment]

    def forward(self, maps: Tensor) -> Tensor:
        for axis, cells in enumerate(self._grid, start=2):
            size = maps.shape[axis]
            windows = ((cell * size // cells, -(-(cell + 1) * size // cells)) for cell in range(cells))
            maps = torch.stack([maps.narrow(axis, begin, end - begin).amax(axis) for begin, end in windows], axis)
        return maps
