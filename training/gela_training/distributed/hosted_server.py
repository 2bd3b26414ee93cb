"""A policy server beside the learner, for its actors. Weights reach it through Ray, never through its socket."""

import logging
from contextlib import suppress
from typing import Any

from gela_agent import Policy
from gela_sim_bridge.policy.keys import Keys
from gela_sim_bridge.policy.protocol import ServerLimits
from gela_training.data.collector import Job
from gela_training.distributed import local_ray
from gela_training.distributed.workers import Served, ServerActor, Weights

_DEADLINE_S = 3600
_TRIES = 8
_log = logging.getLogger(__name__)


class HostedServer:
    """It listens on its node's address, which in a private Ray is loopback, with keys that are never stored."""

    def __init__(self, agents: int) -> None:
        import ray

        self._address, (self._server_keys, self._client_keys) = f"tcp://{ray.util.get_node_ip_address()}:0", Keys.pair()
        self._limits = ServerLimits(
            episodes=ServerLimits().episodes + 4 * agents
        )  # a dead actor's stay until they expire
        self._actor, self._offered = self._start(), tuple[Any, ...]()

    def offer(self, policy: Policy, job: Job) -> Served:
        self._offered = (
            Weights.of(policy),
            job.world,
            job.behaviour.weights_version,
            str(policy.device),
            policy.precision,
        )
        self._serve(fresh=True)
        return Served(self._address, self._client_keys)

    def revive(self) -> None:
        """If it has died, another serves the latest offer at the same address."""
        if self._offered:  # the teacher's episodes may come before any policy's
            self._serve(fresh=False)

    def _serve(self, fresh: bool) -> None:
        import ray

        for _ in range(_TRIES):
            with suppress(ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError):
                call = self._actor.offer.remote(*self._offered) if fresh else self._actor.address.remote()
                self._address = ray.get(call, timeout=_DEADLINE_S)
                return
            _log.warning("The policy server is lost. Starting another.")
            self.close()
            self._actor, fresh = self._start(), True
        raise ChildProcessError(f"The policy server died {_TRIES} times in a row. Check the memory.")

    def close(self) -> None:
        import ray

        ray.kill(self._actor)

    def _start(self) -> Any:
        import ray

        here = ray.get_runtime_context().get_node_id()
        return local_ray.start_actor(ServerActor, here, self._address, self._server_keys, self._limits)
