"""One digest of all that decides an evaluation's episodes, by which its journal is found."""

import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import msgspec

import gela_agent
import gela_core
import gela_envs
import gela_sim_bridge
from gela_agent import ChatAgent, GelaConfig, Policy
from gela_agent.checkpoint import TEXT_MODELS, Blueprint, frame_inputs, text_inputs
from gela_core import InputError
from gela_core.cache import digest
from gela_core.identity.digests import file_digest, source_digests
from gela_core.identity.own_code import is_library, own_sources
from gela_envs import World, WorldOptions
from gela_envs.wrappers.base import WRAPPERS
from gela_sim_bridge.opening import OWN_SIMULATORS
from gela_sim_bridge.policy.client import PolicyClient
from gela_training.config.places import placeless_options, without_paths
from gela_training.data.describing import UNDESCRIBABLE, Describer
from gela_training.data.world_content import content_digests, files_named_in

_IMPORTED_AT = time.time()
_THIS_PROCESS = uuid.uuid4().hex


def fingerprint(agent: object, asked: WorldOptions, world: World, settings: Mapping[str, Any]) -> str:
    """Returns a digest of the agent, of the options `asked` for, of the data, and of the code.

    What cannot be digested is not reused: the result is then one that no other call has.
    """
    wrappers = [WRAPPERS.find(each) if isinstance(each, str) else each for each in asked.wrappers]
    simulators = map(OWN_SIMULATORS.find, asked.own_parts)
    parts = [type(asked.task), *wrappers, *simulators, *(type(each) for each in _layers(world))]
    options = placeless_options(asked) | {"wrappers": None, "tokenizer": None}
    try:
        described = _digest_with_code(parts)
    except UNDESCRIBABLE:
        return digest(uuid.uuid4())
    words = world.vocabulary and world.vocabulary.content
    held = [agent_digest(agent), described, asked.task.name, options, dict(settings), list(world.episode_ids), words]
    return digest(msgspec.json.encode([held, content_digests(world)], enc_hook=repr))


def agent_digest(agent: object) -> str:
    """Returns a digest of all that decides an agent's answers, its code and its frozen encoders included."""
    if isinstance(agent, PolicyClient):
        return agent.description.weights_hash or uuid.uuid4().hex
    held = agent
    if isinstance(agent, ChatAgent):
        held = msgspec.json.encode(agent.identity, enc_hook=repr)
    elif isinstance(agent, Policy):
        held = _policy_parts(agent)
    try:
        return _digest_with_code([type(agent)], held)
    except UNDESCRIBABLE as error:
        raise InputError(
            f"A journal must tell this agent from others, and cannot ({error}). Give its class a `__getstate__` that "
            "returns what decides its actions."
        ) from None


def _layers(world: Any) -> Iterator[Any]:
    yield world
    if inner := vars(world).get("world"):
        yield from _layers(inner)


def _policy_parts(policy: Policy) -> object:
    """Returns what decides its answers, with its pretrained models by content, and buffers that no checkpoint has."""
    settings = Blueprint.of(policy).config
    models = frame_inputs(policy.interface) | text_inputs(policy.config)
    if isinstance(policy.config, GelaConfig):
        settings |= {name: bool(settings[name]) for name in TEXT_MODELS}
    built = msgspec.json.encode([without_paths(policy.interface), settings, models, policy.precision])
    files = [file_digest(path) for path in files_named_in(settings)]
    return built, files, policy.state_dict(), dict(policy.named_buffers())


def _digest_with_code(parts: Sequence[object], held: object = None) -> str:
    """Digests objects with the code of the `parts`, wherever that is installed, but not with that of libraries."""
    describer = Describer((parts, held))
    modules = {getattr(getattr(each, "func", each), "__module__", "builtins") for each in parts}
    modules |= {module for module in describer.modules if not is_library(module)}
    return digest((describer.digest, _our_code(), _own_code(modules)))


def _own_code(modules: Iterable[str]) -> list[object]:
    """Returns the digests of a user's modules. One that was edited since this process began may not be what runs."""
    sources = [path for path in own_sources(f"{module}:" for module in modules).values() if path]
    edited = any(path.stat().st_mtime > _IMPORTED_AT for path in sources)
    return [*map(file_digest, sources), edited and _THIS_PROCESS]


@cache
def _our_code() -> str:
    return digest(source_digests(gela_core, gela_sim_bridge, gela_envs, gela_agent))
