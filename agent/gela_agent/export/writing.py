"""The exported file: a graph that reads the instruction if this is the first step, and then takes a step."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import msgspec
import numpy as np
import onnx
import torch
from onnx import compose, helper
from torch import Tensor, nn

from gela_agent.encoders.frame_encoder import CELLS, FEATURES
from gela_agent.encoders.resnets import FrozenResNets
from gela_agent.export.single_flight import FLIGHTS, GelaFlight, Memory, RecurrentFlight
from gela_agent.onnx_graphs import exportable, onnx_graph
from gela_agent.policy import Policy
from gela_agent.serving.offer import Offer
from gela_core import InputError
from gela_core.files import replacing
from gela_envs.aerial import exported
from gela_envs.aerial.actions import FORWARD, UP
from gela_envs.aerial.encoders import HANDCRAFTED_ENCODERS
from gela_sim_bridge.policy.protocol import blank_observation

_EXAMPLE_WORDS = 7


def export_policy(policy: Policy, path: Path, weights_version: int = 0) -> None:
    """Writes a drone's policy, which must be on the CPU, as an ONNX file."""
    if type(policy) not in FLIGHTS or (eyes := policy.interface.eyes) is None:
        raise InputError(
            f"Only a drone's gela, seq2seq and cma can be exported, not {type(policy).__name__} for "
            f"{policy.interface.task}. `gela serve` runs any policy for a machine that has no PyTorch."
        )
    if policy.interface.signs:
        raise InputError("A policy that reads signs cannot be exported. Use `gela serve`, or train with --signs False.")
    if not hasattr(torch.onnx, "ops"):
        raise InputError(f"Exporting needs PyTorch 2.8 or later, not {torch.__version__}. Upgrade it.")
    flight = FLIGHTS[type(policy)](exportable(policy))
    ids = torch.ones(_EXAMPLE_WORDS, dtype=torch.int64)
    with torch.no_grad():
        memory = flight.eval()(ids)
        step = _StepGraph(flight, list(memory)).eval()
        begun = onnx_graph(flight, {"instruction": ids}, list(memory), ["instruction"])
        inputs = {"previous_action": torch.zeros(1, dtype=torch.int64)} | step.frames | memory
        outputs = ["logits", *(exported.NEXT + name for name in memory)]
        stepping = onnx_graph(step, inputs, outputs, [name for name in memory if name in flight.by_word])
    model = _joined(begun, stepping)
    description = msgspec.json.encode(Offer(policy, weights_version).description()).decode()
    notes = {exported.VERSION_KEY: str(exported.VERSION), "description": description, "encoder": eyes.encoder}
    helper.set_model_props(model, notes)
    with replacing(path) as scratch:
        scratch.write_bytes(model.SerializeToString())
        _require_same(policy, exported.ExportedPolicy(scratch))


def _require_same(policy: Policy, written: exported.ExportedPolicy) -> None:
    """An exporter can fix a length without a word, and this file will steer a vehicle."""
    rng, observation = np.random.default_rng(0), blank_observation(written.description.observation)
    observation["instruction"][:, : _EXAMPLE_WORDS + 4] = 1
    ours = theirs = cast(Sequence, [None])
    for action in (UP, FORWARD):
        (logits, ours), (found, theirs) = policy.act(observation, ours), written.act(observation, theirs)
        if not np.allclose(found, logits, rtol=0.01, atol=0.01):
            raise InputError(
                f"PyTorch {torch.__version__} wrote a graph whose logits are {found[0]}, not {logits[0]}. Install the "
                "versions in constraints.txt."
            )
        observation["previous_action"][:] = action
        observation["rgb"] = rng.integers(256, size=observation["rgb"].shape, dtype=np.uint8)


class _StepGraph(nn.Module):
    """It takes frames, or what an encoder with no weights has made of them."""

    def __init__(self, flight: GelaFlight | RecurrentFlight, remembered: list[str]) -> None:
        super().__init__()
        self.flight = flight
        self._remembered = remembered
        eyes = flight.policy.frames.eyes
        self.resnets = (
            FrozenResNets(eyes.colour_model, eyes.named_depth_weights()) if eyes.encoder == "resnet" else None
        )
        self.frames = {
            "rgb": torch.zeros(1, eyes.rgb_size, eyes.rgb_size, 3, dtype=torch.uint8),
            "depth": torch.zeros(1, eyes.depth_size, eyes.depth_size, 1),
        }
        if eyes.encoder in HANDCRAFTED_ENCODERS:
            self.frames = {
                name: torch.zeros(1, CELLS, width) for name, width in zip(FEATURES, eyes.widths, strict=True)
            }

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        action, colour, depth, *parts = inputs
        frames = self.flight.policy.frames
        if self.resnets:
            colour, depth = self.resnets(colour, depth)
        colour, depth = colour.half().float(), depth.half().float()  # as `Eyes.see` rounds them
        if frames.eyes.encoder == "pixels":
            frame_mean = torch.cat([colour.mean(dim=(1, 2)) / 255, depth.mean(dim=(1, 2))], dim=1)
            colour, depth = frames.convolved(colour, depth)
        else:
            frame_mean = torch.cat([colour, depth], dim=2).mean(dim=1)
        memory: Memory = dict(zip(self._remembered, parts, strict=True))
        logits, changed = self.flight.step(memory, action, colour, depth, frame_mean)
        return [logits, *(changed[name] if name in changed else memory[name].clone() for name in memory)]


def _joined(begin: onnx.ModelProto, step: onnx.ModelProto) -> onnx.ModelProto:
    """The step's memory becomes the output of an `If`: the beginning's at first, and later the graph's input."""
    names, (instruction,) = [each.name for each in begin.graph.output], begin.graph.input
    given = [each for each in step.graph.input if each.name in names]
    passed = [helper.make_node("Identity", [exported.LAST + name], [f"kept/{name}"]) for name in names]
    later = helper.make_graph(passed, "later", [], [_named(each, "kept/") for each in given])
    inner = compose.add_prefix_graph(begin.graph, "begin/", rename_inputs=False)
    first = helper.make_graph(inner.node, "first", [], inner.output, inner.initializer)
    inputs = [helper.make_tensor_value_info("first", onnx.TensorProto.BOOL, []), instruction]
    inputs += [_named(each, exported.LAST if each.name in names else "") for each in step.graph.input]
    inputs[1].type.tensor_type.shape.dim[0].dim_param = "tokens"  # at first the memory has no words
    step.graph.node.insert(0, helper.make_node("If", ["first"], names, then_branch=first, else_branch=later))
    del step.graph.input[:], step.graph.value_info[:]
    step.graph.input.extend(inputs)
    return step


def _named(value: onnx.ValueInfoProto, prefix: str) -> onnx.ValueInfoProto:
    return helper.make_value_info(prefix + value.name, value.type)
