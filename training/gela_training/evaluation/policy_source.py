"""Where a policy server's weights come from: a run or a checkpoint, which training may go on changing."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from gela_agent.checkpoint import updates_of
from gela_agent.devices import Precision
from gela_agent.serving.offer import Offer
from gela_agent.serving.server import PolicyServer
from gela_core import InputError
from gela_core.cache import digest
from gela_core.identity.digests import Stamp, require_same_inputs
from gela_envs.indoor.data.features import FeatureTable
from gela_training.evaluation.fingerprint import agent_digest
from gela_training.runs.checkpoints import open_policy
from gela_training.runs.run import find_checkpoint

_LOOK_EVERY_S = 2.0
_log = logging.getLogger(__name__)


class PolicySource:
    def __init__(
        self, policy: str, device: str, precision: Precision, features: Path | None, places: Mapping[str, str | None]
    ) -> None:
        """`places` say where frozen encoders are now."""
        self._policy = policy
        self._open = partial(open_policy, policy, device, **places)
        self._precision = precision
        self._features = FeatureTable(features) if features else None
        self._loaded: object = None

    def offer(self) -> Offer:
        """Loads the checkpoint as it is now. Its weights' version is the number of updates that they have had."""
        path = find_checkpoint(self._policy)
        self._loaded = Stamp.of(path)
        updates = updates_of(path)
        policy = self._open()
        if self._features and self._features.width != policy.interface.feature_width:
            raise InputError(
                f"{self._features.paths[0]} has {self._features.width} values a view, but the policy reads "
                f"{policy.interface.feature_width}. Use the kind of features it was trained on."
            )
        policy.features = self._features
        policy.precision = self._precision
        offer = Offer(policy, updates)
        if self._features:  # clients send rows of this very file
            require_same_inputs(policy.trained_on, {"features": self._features.digests})
            offer.inputs["features"] = self._features.digests
        offer.weights_hash = digest((agent_digest(policy), offer.inputs))
        offer.warm_up()
        return offer

    def follow(self, server: PolicyServer) -> None:
        while not server.stopping.wait(_LOOK_EVERY_S):
            try:
                if Stamp.of(find_checkpoint(self._policy)) == self._loaded:
                    continue
                offer = self.offer()
                if (offer.policy.interface, offer.inputs) != (server.offer.policy.interface, server.offer.inputs):
                    raise InputError(f"{self._policy} now reads other observations than clients were told.")
                server.offer = offer
                _log.warning("Serving the weights of update %d.", offer.weights_version)
            except (InputError, OSError) as error:
                _log.warning("Keeping the weights that it has. %s", error)
