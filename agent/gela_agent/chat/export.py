"""The teacher's episodes as conversations, to fine-tune a language model on."""

from collections.abc import Iterator

from gela_agent.chat.actions import answer_for
from gela_agent.chat.prompts import Message, Prompt, assistant_message, user_message
from gela_envs.contracts.trajectory import Trajectory
from gela_envs.wrappers.narration import row_of


def conversations(episode: Trajectory, prompt: Prompt, frames: bool) -> Iterator[dict[str, list[Message]]]:
    """One for each step, with the very prompt that a `ChatAgent` would get there."""
    answer = ""
    for step, action in enumerate(episode.actions.tolist()):
        observation = row_of(episode.observations, step)
        question = user_message(prompt.filled(observation, answer), observation.get("rgb") if frames else None)
        yield {"messages": [question, assistant_message(answer := answer_for(action))]}
