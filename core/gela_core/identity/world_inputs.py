"""The files whose values a world shows a policy, which must be those that the policy was trained on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gela_core.errors import InputError
from gela_core.identity.digests import Inputs, differing, digests_of

OTHER_WORDS = "The policy knows other words than this world's. Use the tokenizer it was trained with."
ENV_ADVICE = "`gela_training.make_env(policy)` makes the environment that it needs."


def shown_inputs(world: Any) -> Inputs:
    """Returns the digests of a world's feature files. A wrapper's own table of features has none."""
    digests = getattr(world.features, "digests", ())
    inputs = {"features": digests} if digests else {}
    if world.object_features and (objects := getattr(world.options, "object_features", None)):
        inputs["object features"] = digests_of(Path(objects).expanduser())
    return inputs


def require_same_inputs(trained_on: Mapping[str, tuple[str, ...]], found: Inputs) -> None:
    """Refuses what a policy has not been trained on, even though it has the right shape."""
    if roles := differing(trained_on, found):
        flags = " and ".join(f"--{role.replace(' ', '-')}" for role in roles)
        raise InputError(
            f"The policy was trained with other {' and '.join(roles)} than these, so its answers would mean nothing. "
            f"Put its own back, or give them as {flags}. `gela eval --other-inputs`, or `other_inputs=True` in Python, "
            "runs it with others on purpose."
        )
