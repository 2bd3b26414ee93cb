"""The options that make a world's observations what a served policy expects."""

from typing import Any

from gela_core import InputError
from gela_core.settings import without_none
from gela_envs.language.vocabulary import Vocabulary
from gela_envs.task import Task, find_task
from gela_sim_bridge.policy.protocol import Description


def served_settings(description: Description, task: str | Task) -> dict[str, Any]:
    """Returns the arguments for a task's env: `gym.make(id, **served_settings(client.description, "r2r"))`."""
    task = find_task(task)
    task.require_policy_of(description.task)
    lengths = {name: (*layout.shape, 1)[0] for name, layout in description.observation.items()}
    if "object_view" in lengths and not task.has("max_objects"):
        raise InputError(f"The served policy must be sent objects, and {task.name} has none. Run it in process.")
    settings: dict[str, Any] = {
        "max_tokens": lengths["instruction"],
        "truncation": description.truncation,
        "tokenizer": description.vocabulary and Vocabulary(description.vocabulary, description.tokenizer),
        "rgb_size": lengths.get("rgb"),
        "depth_size": lengths.get("depth"),
        "signs": "sign_name" in lengths,
        "max_candidates": lengths.get("candidate_view", description.actions) - 1,
        "max_objects": lengths.get("object_view", 0),
        "observation": "indices" if "panorama_row" in lengths else None,
        "features": None if lengths.keys() & {"panorama", "panorama_row"} else "none",
    }
    if "node_position" in lengths:
        settings |= {"wrappers": ("map-moves",), "max_steps": description.max_steps - 1}
    return task.options_among(without_none(settings))
