"""Policy classes by name: a built-in one's, or "my.module:Class"."""

from gela_agent.interface import Interface
from gela_agent.policy import Policy
from gela_core.registry import Registry

POLICIES = Registry[type[Policy]](
    "policy",
    {
        "gela": "gela_agent.policies.hamt.policy:GelaPolicy",
        "gela-objects": "gela_agent.policies.hamt.objects:ObjectGela",
        "gela-aerial": "gela_agent.policies.drone.policy:AerialGela",
        "map": "gela_agent.policies.map.policy:MapPolicy",
        "seq2seq": "gela_agent.policies.recurrent:Seq2Seq",
        "cma": "gela_agent.policies.recurrent:CrossModalAttention",
    },
    lambda part: isinstance(part, type) and issubclass(part, Policy),
    "Make it a subclass of gela_agent.Policy.",
)


def policy_class(name: str, interface: Interface | None = None) -> type[Policy]:
    """Given an interface, "gela" is the form of GELA that fits it."""
    if name == "gela" and interface:
        name = "gela-aerial" if interface.eyes else "gela-objects" if interface.objects else name
    return POLICIES.find(name)


def policy_name(policy: Policy) -> str:
    kind = type(policy)
    return POLICIES.known_name(kind) or f"{kind.__module__}:{kind.__qualname__}"
