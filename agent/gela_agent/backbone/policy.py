"""The base of the policies that are built on the shared layers, and that proxy tasks can train."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import FeatureProjection
from gela_agent.backbone.moments import Moment, MomentOutputs
from gela_agent.backbone.network import ProxyHeads, TextNetwork
from gela_agent.devices import computing_in
from gela_agent.interface import Interface
from gela_agent.policy import Policy
from gela_core.errors import InputError
from gela_envs import World


class Backbone(Policy):
    """A subclass has one `forward`, which `step`, `replay` and `outputs_at` all run."""

    Config = GelaConfig
    config: GelaConfig

    def __init__(
        self, interface: Interface, config: GelaConfig, network: TextNetwork, pointer: nn.Module | None
    ) -> None:
        super().__init__(interface, config)
        self.network = network
        self.pointer = pointer
        if interface.proxy:
            self.heads = ProxyHeads(config, interface)

    def attach(self, world: World) -> None:
        super().attach(world)
        (max_tokens,) = world.observation_space["instruction"].shape or (0,)
        self._require("text_positions", max_tokens)

    def rate_share(self, weight: str) -> float:
        return self.config.text_encoder_rate if weight.startswith("network.text.meanings.tuned.") else 1.0

    def outputs_at(
        self, moments: Sequence[Moment], *, every_view: bool = False, attention: bool = False
    ) -> MomentOutputs:
        """Runs the forward pass up to each moment. Either all of the moments have a step, or none has.

        With `every_view`, an indoor observation has a token for each of its 36 views. Otherwise it is as in acting.
        """
        with computing_in(self.precision, self.device):
            outputs = self._outputs_at(moments, every_view, attention)
        logits = [each.float() for each in outputs.logits]
        return outputs._replace(words=outputs.words.float(), vision=outputs.vision.float(), logits=logits)

    def moment_tokens(self, moment: Moment) -> int:
        """Returns roughly how many tokens `outputs_at` holds in memory for one moment."""
        raise NotImplementedError

    def set_pretraining(self, feature_dropout: float | None) -> None:
        """Pre-training freezes nothing, and has a feature dropout of its own. None goes back to the config's ways."""
        self.network.text.requires_grad_(feature_dropout is not None or not self.config.freeze_text)
        for module in self.modules():
            if isinstance(module, FeatureProjection):
                module.dropout = self.config.feature_dropout if feature_dropout is None else feature_dropout

    def _outputs_at(self, moments: Sequence[Moment], every_view: bool, attention: bool) -> MomentOutputs:
        raise NotImplementedError

    def _require(self, setting: str, needed: int) -> None:
        if getattr(self.config, setting) < needed:
            raise InputError(
                f"The model's {setting} is {getattr(self.config, setting)}, but this task needs {needed}. "
                "Raise it, or lower the task's max_tokens or max_steps."
            )

    def _pointer_output(self, belief: Tensor) -> dict[str, Tensor]:
        """Pads the belief to the same width in every batch, so that batches can be joined."""
        return {"pointer": functional.pad(belief, (0, self.config.text_positions - belief.shape[1]))}
