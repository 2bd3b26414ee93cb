"""Choosing where episodes are collected: in this process, or in Ray's actors."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

from gela_agent.encoders.frame_encoder import has_resnets
from gela_core.errors import require_between
from gela_envs import WorldOptions
from gela_training.data.collector import Collector, Streams
from gela_training.distributed import local_ray
from gela_training.distributed.frame_servers import FrameServers

_MOST_ACTORS, _MOST_AGENTS = 4096, 65536  # far beyond any use, so that a slip is refused before it fills the memory


def require_collectable(envs: int, agents: int | None, options: WorldOptions) -> None:
    require_between(0, _MOST_ACTORS, envs=envs)
    require_between(1, _MOST_AGENTS, agents=agents)
    options.require_copies(envs)


@contextmanager
def collectors(
    envs: int, agents: int | None, options: WorldOptions, parts: Sequence[str] = (), served: bool = False
) -> Iterator[Streams]:
    """Yields `envs` Ray actors with `agents` agents each, or with no envs, a collector in this process.

    If `served`, the actors act through one policy server, and hold no weights. `parts` name what else of a user's they
    need, besides the task and its wrappers.
    """
    require_collectable(envs, agents, options)
    if envs == 0:
        with closing(Collector(agents)) as collector:
            yield collector
        return
    wrappers = (each.func if isinstance(each, partial) else each for each in options.wrappers)
    wrapper_names = (each if isinstance(each, str) else f"{each.__module__}:" for each in wrappers)
    with local_ray.connected([options.task.name, *wrapper_names, *options.own_parts, *parts]):
        from gela_training.distributed.actor_pool import ActorPool  # only now, since Ray reads settings on import

        frames = FrameServers(envs) if has_resnets(options) else None
        with closing(ActorPool(envs, agents or 2, options.external_simulator, served, frames)) as pool:
            yield pool
