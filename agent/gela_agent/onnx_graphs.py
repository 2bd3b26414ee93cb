"""From a PyTorch module to an ONNX graph."""

import logging
import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn


def onnx_graph(module: nn.Module, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> bytes:
    """`inputs` are examples, in the order of its arguments. They share their first axis, which may take any length."""
    import onnxscript  # noqa: F401 (the exporter would hide that it is missing)

    rows = {0: torch.export.Dim("rows")}
    logging.getLogger("torch.onnx._internal").setLevel(logging.ERROR)  # it lists each torchvision operator it lacks
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=[rows] * len(inputs),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return program.model_proto.SerializeToString()
