"""A policy on the shared layers, which proxy tasks can train."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn import functional

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import FeatureProjection
from gela_agent.backbone.moments import Fused, Inputs, Moment
from gela_agent.backbone.network import Network, Reader
from gela_agent.backbone.proxy_heads import ProxyHeads
from gela_agent.backbone.tokens import Tokens
from gela_agent.devices import computing_in
from gela_agent.interface import Interface
from gela_agent.policy import Policy
from gela_core.errors import InputError, require_at_least
from gela_envs import World


class Backbone(Policy):
    Config = GelaConfig
    config: GelaConfig

    def __init__(self, interface: Interface, config: GelaConfig, network: Reader) -> None:
        super().__init__(interface, config)
        self.network = network
        if interface.proxy:
            self.heads = ProxyHeads(config, interface)

    def attach(self, world: World) -> None:
        super().attach(world)
        self._require("text_positions", (world.observation_space["instruction"].shape or (0,))[0])

    def rate_share(self, weight: str) -> float:
        return self.config.text_encoder_rate if weight.startswith("network.text.meanings.tuned.") else 1.0

    @property
    def words_see_views(self) -> bool:
        """Whether its words have learnt to attend to what it sees. If not, only the other direction means anything."""
        return self.interface.proxy is not None

    def moment_tokens(self, moment: Moment) -> int:
        """As `tokens`, for one moment."""
        raise NotImplementedError

    def fuse(self, moments: Sequence[Moment], panoramic: bool = True, attention: bool = False) -> tuple[Inputs, Fused]:
        """If `panoramic`, an indoor observation is its 36 views in order; else it is as in acting."""
        raise NotImplementedError

    def next_action(self, moments: Sequence[Moment]) -> tuple[Sequence[Tensor], np.ndarray]:
        """The logits (moments, choices) that it acts by, then any others that SAP trains; and the teacher's choices."""
        raise NotImplementedError

    def set_pretraining(self, feature_dropout: float | None) -> None:
        """Pre-training freezes nothing, and has a feature dropout of its own. None goes back to the config's ways."""
        self.network.text.requires_grad_(feature_dropout is not None or not self.config.freeze_text)
        for module in self.modules():
            if isinstance(module, FeatureProjection):
                module.dropout = self.config.feature_dropout if feature_dropout is None else feature_dropout

    def _require(self, setting: str, needed: int) -> None:
        if getattr(self.config, setting) < needed:
            raise InputError(
                f"The model's {setting} is {getattr(self.config, setting)}, but this task needs {needed}. "
                "Raise it, or lower the task's max_tokens or max_steps."
            )

    def _pointer_output(self, belief: Tensor) -> dict[str, Tensor]:
        """As wide in every batch, so that batches can be joined."""
        return {"pointer": functional.pad(belief, (0, self.config.text_positions - belief.shape[1]))}


class GelaBackbone(Backbone):
    """What GELA is in both worlds: one network, over a state's tokens and its history's."""

    network: Network

    def __init__(self, interface: Interface, config: GelaConfig) -> None:
        require_at_least(1, critic_hidden=config.critic_hidden)
        super().__init__(interface, config, Network(config, interface))

    @property
    def words_see_views(self) -> bool:
        return self.config.text_sees_vision or super().words_see_views

    def lay_out(self, moments: Sequence[Moment], panoramic: bool) -> Inputs:
        """For `fuse`. STOP follows the views of a panorama."""
        raise NotImplementedError

    def fuse(self, moments: Sequence[Moment], panoramic: bool = True, attention: bool = False) -> tuple[Inputs, Fused]:
        with computing_in(self.precision, self.device):
            inputs = self.lay_out(moments, panoramic)
            fused = self.network.fuse(inputs.text, inputs.vision, attention)
        return inputs, fused._replace(words=fused.words.float(), vision=fused.vision.float())

    def next_action(self, moments: Sequence[Moment]) -> tuple[Sequence[Tensor], np.ndarray]:
        inputs, fused = self.fuse(moments, panoramic=not self.config.candidates_only)
        actions = fused.vision[:, 1 : 1 + inputs.allowed.shape[1]]
        logits = self.network.score(actions, fused.words[:, :1], fused.vision[:, :1])
        return [logits.masked_fill(self.tensor(~inputs.allowed), -np.inf)], inputs.taught

    def _read_once(self, moments: Sequence[Moment]) -> Tokens:
        """Each moment's text. Moments in a row that share an instruction share its encoding."""
        firsts = [
            row for row, each in enumerate(moments) if not row or each.instruction is not moments[row - 1].instruction
        ]
        text = self.network.read([moments[row].instruction for row in firsts])
        return text.repeated(np.diff(firsts, append=len(moments)))
