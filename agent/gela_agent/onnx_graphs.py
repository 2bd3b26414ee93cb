"""From a PyTorch module to an ONNX graph."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

import gela_core.onnx_runtime  # noqa: F401 (the exporter may load the runtime, which must be silenced first)


def onnx_graph(module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str], varying: Sequence[str]) -> Any:
    """A `ModelProto`. `inputs` are examples, in the order of the module's arguments.

    Those named in `varying` share their first axis, which may take any length.
    """
    import onnxscript  # noqa: F401 (so that it is named if it is missing)
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    shapes, rows = torch.export.ShapesCollection(), torch.export.Dim("rows")
    for name in varying:
        shapes[inputs[name]] = {0: rows}
    for name in ("torch.onnx._internal", "onnx_ir"):  # they list each operator they lack, and each saving they skip
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            examples := tuple(inputs.values()),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=shapes.dynamic_shapes(module, examples),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # each node has a traceback, with this machine's paths
    return program.model_proto
