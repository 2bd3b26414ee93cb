"""Running an ONNX graph on the CPU, with no traffic to anyone."""

import os
from pathlib import Path
from typing import Any

# The official builds report to Microsoft unless this is set before anything loads them, as an exporter may.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def open_graph(graph: Path | bytes, threads: int) -> Any:
    """Returns an `InferenceSession` whose idle threads sleep, which leaves the cores to a simulator."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
