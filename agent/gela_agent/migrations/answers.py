"""A language model's answers, as earlier releases cached them. Like `gela_agent.chat`, this needs no PyTorch."""

from typing import Any


def is_reusable(cached: Any, has_own_limit: bool, prompt_may_be_cut: bool) -> bool:
    """Returns whether today's checks would have let an `Answer` into the cache. Version 1 checked none."""
    is_unfinished = cached.cut_short and not has_own_limit
    return cached.version > 1 or not (cached.is_blank or is_unfinished or prompt_may_be_cut)
