"""Running episodes again with actions that are known, to watch them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gela_envs.contracts.rollout import Agent, Behaviour, Watcher, rollout
from gela_envs.contracts.trajectory import Trajectory
from gela_envs.contracts.world import STOP, Arrays, World


def replay(
    world: World,
    actions: Mapping[int, Sequence[int]],
    agent: Agent | None = None,
    watch: Watcher | None = None,
    behaviour: Behaviour | None = None,
) -> Iterator[Trajectory]:
    """Each episode takes its `actions`, then STOP. An `agent` still decides, and `watch` sees its logits."""
    follower = _KnownActions(actions, agent)
    watching = watch and (lambda step: watch(step._replace(logits=follower.logits)))
    return rollout(world, follower, actions, behaviour or Behaviour(), watching)


class _KnownActions:
    def __init__(self, actions: Mapping[int, Sequence[int]], agent: Agent | None) -> None:
        self._waiting, self._agent = iter(actions.values()), agent  # episodes begin in order
        self.reads_text = getattr(agent, "reads_text", False)
        self.logits: np.ndarray | None = None

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        scripts, own = zip(*[memory or (iter(next(self._waiting)), None) for memory in memories], strict=True)
        remembered: Sequence[Any] = own
        if self._agent:
            self.logits, remembered = self._agent.act(observation, own)
        certain = np.full(observation["action_mask"].shape, -np.inf)
        certain[np.arange(len(scripts)), [next(script, STOP) for script in scripts]] = 0
        return certain, list(zip(scripts, remembered, strict=True))
