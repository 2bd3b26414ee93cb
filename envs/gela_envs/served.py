"""Making a world speak as a served policy expects."""

from typing import Any

from gela_core import InputError
from gela_envs.text import Vocabulary
from gela_sim_bridge.policy.protocol import Description


def served_settings(description: Description, task: str) -> dict[str, Any]:
    """Arguments for the task's environment: `gym.make(id, **served_settings(client.description, "r2r"))`."""
    if (task == "aerial") != (description.task == "aerial"):
        raise InputError(
            f"The policy was made for the task {description.task}, so it cannot do {task}. Choose another."
        )
    shapes = {name: layout.shape for name, layout in description.observation.items()}
    settings: dict[str, Any] = {"max_tokens": shapes["instruction"][0], "truncation": description.truncation}
    if description.vocabulary:
        settings["tokenizer"] = Vocabulary(description.vocabulary)
    if task == "aerial":
        return settings | {f"{name}_size": shapes[name][0] for name in ("rgb", "depth") if name in shapes}
    settings["max_candidates"] = description.actions - 1
    if "panorama_row" in shapes:
        return settings | {"observation": "indices"}
    return settings if "panorama" in shapes else settings | {"features": "none"}
