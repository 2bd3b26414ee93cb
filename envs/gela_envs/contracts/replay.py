"""Running episodes again with actions that are known, to watch them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gela_envs.contracts.rollout import Agent, Behaviour, Step, Watcher, reads_text, rollout
from gela_envs.contracts.trajectory import Trajectory
from gela_envs.contracts.world import STOP, Arrays, World


def replay(
    world: World,
    actions: Mapping[int, Sequence[int]],
    agent: Agent | None = None,
    watch: Watcher | None = None,
    behaviour: Behaviour | None = None,
) -> Iterator[Trajectory]:
    """Runs episodes that take their `actions`, then STOP. An `agent` still decides, and `watch` sees its logits."""
    follower = _KnownActions(actions, agent)

    def watch_agent(step: Step) -> None:
        if watch:
            watch(step._replace(logits=follower.logits))

    return rollout(world, follower, actions, behaviour or Behaviour(), watch_agent)


class _KnownActions:
    """Follows a script in each episode. Its memory is the rest of that script, and the agent's own memory."""

    def __init__(self, actions: Mapping[int, Sequence[int]], agent: Agent | None) -> None:
        self._waiting = iter(actions.values())  # episodes begin in order
        self._agent = agent
        self.reads_text = reads_text(agent)
        self.logits: np.ndarray | None = None

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        scripts = [memory[0] if memory else iter(next(self._waiting)) for memory in memories]
        agent_memories: Sequence[Any] = [memory[1] if memory else None for memory in memories]
        if self._agent:
            self.logits, agent_memories = self._agent.act(observation, agent_memories)
        certain = np.full(observation["action_mask"].shape, -np.inf)
        certain[np.arange(len(scripts)), [next(script, STOP) for script in scripts]] = 0
        return certain, list(zip(scripts, agent_memories, strict=True))
