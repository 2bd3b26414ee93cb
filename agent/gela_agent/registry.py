"""Policy classes by name: a built-in one's, or "my.module:Class"."""

import pkgutil

from gela_agent.aerial.gela import AerialGela
from gela_agent.aerial.recurrent import CrossModalAttention, Seq2Seq
from gela_agent.gela.policy import GelaPolicy
from gela_agent.policy import Policy
from gela_core.errors import InputError, require_choice

_BUILT_IN: dict[str, type[Policy]] = {
    "gela": GelaPolicy,
    "gela-aerial": AerialGela,
    "seq2seq": Seq2Seq,
    "cma": CrossModalAttention,
}


def policy_class(name: str) -> type[Policy]:
    if ":" not in name:
        require_choice("policy", name, [*_BUILT_IN, "my.module:Class"])
        return _BUILT_IN[name]
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import the policy {name} ({error}). Install it, or add it to PYTHONPATH.") from None
    if not (isinstance(found, type) and issubclass(found, Policy)):
        raise InputError(f"{name} is not a policy. Make it a subclass of gela_agent.Policy.")
    return found


def policy_name(policy: Policy) -> str:
    kind = type(policy)
    names = {built_in: name for name, built_in in _BUILT_IN.items()}
    return names.get(kind, f"{kind.__module__}:{kind.__qualname__}")
