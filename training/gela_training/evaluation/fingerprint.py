"""One digest of all that decides an evaluation's episodes, by which its journal is found."""

import hashlib
import io
import pickle
import sys
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import msgspec
import torch
from torch import Tensor

import gela_agent
import gela_core
import gela_envs
import gela_sim_bridge
from gela_agent import Policy
from gela_agent.checkpoint import Blueprint
from gela_agent.inputs import frame_inputs, text_inputs
from gela_core import InputError
from gela_core.cache import digest
from gela_core.identity import Stamp, file_digest
from gela_core.own_code import is_library, own_sources
from gela_envs import ChatAgent, World, WorldOptions
from gela_envs.wrappers import WRAPPERS
from gela_sim_bridge.policy.client import PolicyClient
from gela_training.config.places import placeless_options, without_paths
from gela_training.data.world_content import content_digests

_UNPICKLABLE = (pickle.PicklingError, TypeError, AttributeError, ValueError)
_MODELS = ("text_encoder", "word_vectors")  # the settings of ours that are paths, whose content is digested
_IMPORTED_AT = time.time()
_THIS_PROCESS = uuid.uuid4().hex


def fingerprint(agent: object, asked: WorldOptions, world: World, settings: Mapping[str, Any]) -> str:
    """Returns a digest of the agent, of the options `asked` for, of the data, and of the code.

    What cannot be digested is not reused: the result is then one that no other call has.
    """
    wrappers = [WRAPPERS.find(each) if isinstance(each, str) else each for each in asked.wrappers]
    parts = [type(asked.task), *wrappers, *(type(each) for each in _layers(world))]
    options = placeless_options(asked) | {"wrappers": None, "tokenizer": None}
    try:
        described = _digest_with_code(parts)
    except _UNPICKLABLE:
        return digest(uuid.uuid4())
    words = world.vocabulary and world.vocabulary.content
    held = [agent_digest(agent), described, asked.task.name, options, dict(settings), list(world.episode_ids), words]
    return digest(msgspec.json.encode([held, content_digests(world), _unlisted_data(world)], enc_hook=repr))


def agent_digest(agent: object) -> str:
    """Returns a digest of all that decides an agent's answers, its code and its frozen encoders included."""
    if isinstance(agent, PolicyClient):
        return agent.description.weights_hash or uuid.uuid4().hex
    held = agent
    if isinstance(agent, ChatAgent):
        held = msgspec.json.encode(agent.identity, enc_hook=repr)
    elif isinstance(agent, Policy):
        blueprint, models = Blueprint.of(agent), frame_inputs(agent.interface) | text_inputs(agent.config)
        built = without_paths([blueprint.interface, {name: blueprint.config.pop(name, 0) for name in _MODELS}])
        held = msgspec.json.encode([built, blueprint.config, models, agent.precision]), agent.state_dict()
    try:
        return _digest_with_code([type(agent)], held)
    except _UNPICKLABLE as error:
        raise InputError(
            f"A journal must tell this agent from others, and cannot ({error}). Give its class a `__getstate__` that "
            "returns what decides its actions."
        ) from None


def _layers(world: Any) -> Iterator[Any]:
    yield world
    if inner := vars(world).get("world"):
        yield from _layers(inner)


def _unlisted_data(world: World) -> list[Stamp]:
    """A user's world need not list its `files`. Its data folder may be of any size, so that is not read."""
    if world.files or not world.options.data:
        return []
    paths = sorted(Path(world.options.data).expanduser().rglob("[!.]*"))
    return [Stamp.of(path) for path in paths if path.is_file() and path.suffix != ".journal"]


def _digest_with_code(parts: Sequence[object], held: object = None) -> str:
    """The code of the `parts` counts wherever it is installed. That of a library whose objects they hold does not."""
    describer = _Describer((parts, held))
    modules = {getattr(getattr(each, "func", each), "__module__", "builtins") for each in parts}
    modules |= {module for module in describer.modules if not is_library(module)}
    return digest((describer.digest, _our_code(), _own_code(modules)))


def _own_code(modules: Iterable[str]) -> list[object]:
    """A file that has been edited since this process began may not be the code that it runs."""
    sources = [path for path in own_sources(f"{module}:" for module in modules).values() if path]
    edited = any(path.stat().st_mtime > _IMPORTED_AT for path in sources)
    return [*map(file_digest, sources), edited and _THIS_PROCESS]


@cache
def _our_code() -> str:
    packages = (gela_core, gela_sim_bridge, gela_envs, gela_agent)
    paths = (path for package in packages for path in sorted(Path(package.__path__[0]).rglob("*.py")))
    return digest(list(map(file_digest, paths)))


class _Describer(pickle.Pickler):
    """Digests all that an object holds, and notes the modules of its classes and functions. Nothing is unpickled."""

    def __init__(self, held: object) -> None:
        super().__init__(stream := io.BytesIO(), protocol=5)
        self.modules: set[str] = set()
        self._described: set[int] = set()
        self.dump(held)
        self.digest = hashlib.sha256(stream.getvalue()).hexdigest()

    def persistent_id(self, held: object) -> str | None:
        """A tensor's own form would have its address in memory."""
        if isinstance(held, Tensor):
            values = held.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
            return f"{held.dtype} {held.shape} {hashlib.sha256(values.data).hexdigest()}"
        return None

    def reducer_override(self, held: Any) -> Any:
        """A closure, or anything that a notebook defines, has no name in a file. It is described by its parts."""
        if isinstance(held, ModuleType):
            self.modules.add(held.__name__)
            return str, (held.__name__,)
        if isinstance(held, CodeType):
            return tuple, ((held.co_code, held.co_consts, held.co_names),)
        if not isinstance(held, type | FunctionType):
            return NotImplemented
        self.modules.add(held.__module__ or "builtins")
        has_file = held.__module__ != "__main__" or Path(getattr(sys.modules["__main__"], "__file__", "")).is_file()
        if has_file and "<" not in held.__qualname__:
            return NotImplemented
        if id(held) in self._described:
            return str, (held.__qualname__,)
        self._described.add(id(held))
        return tuple, (_class_parts(held) if isinstance(held, type) else _function_parts(held, has_file),)


def _class_parts(kind: type) -> tuple[object, ...]:
    members = {name: each for name, each in vars(kind).items() if not name.startswith(("__", "_abc")) or callable(each)}
    return kind.__bases__, {name: _function_in(each) for name, each in members.items()}


def _function_in(member: object) -> object:
    """Returns the function that a property, a static method or the like wraps. Any other member is itself."""
    return next((getattr(member, name) for name in ("fget", "__func__", "func") if hasattr(member, name)), member)


def _function_parts(function: FunctionType, has_file: bool) -> tuple[object, ...]:
    names = [] if has_file else sorted(set(_names_in(function.__code__)) & function.__globals__.keys())
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    defaults = function.__defaults__, function.__kwdefaults__
    return function.__code__, defaults, enclosed, [function.__globals__[name] for name in names]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
