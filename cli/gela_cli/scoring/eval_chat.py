"""`gela eval chat:MODEL --endpoint URL`."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from gela_agent import ChatAgent
from gela_agent.chat.agent import NO_CACHE
from gela_cli import flags
from gela_cli.output import print_scores
from gela_cli.scoring.results import finish, journal_beside
from gela_core import InputError, PolicyFault
from gela_core.cache import digest
from gela_core.outputs import TRANSCRIPT, require_replaceable
from gela_envs import find_task
from gela_envs.contracts.transcripts import Usage, transcript_path
from gela_training import evaluate

PREFIX = "chat:"
_GOING_ON = "The answers so far are saved. The same command goes on from there."
_NOTHING_SAVED = f"With --cache {NO_CACHE}, nothing was saved."


def command(
    model: str,
    /,
    endpoint: str,
    split: str,
    options: Any,
    task: str = "r2r",
    out: Path | None = None,
    json: bool = False,
    prompt: Path | None = None,
    request: str = "{}",
    frames: bool = True,
    retries: int = 2,
    agents: int | None = None,
    budget_tokens: int | None = None,
    deadline_s: float = 300.0,
    cache: str | None = None,
    key_variable: str | None = None,
    seed: int = 0,
    sample: bool = False,
    video: Path | None = None,
    video_episodes: int = 8,
) -> None:
    """Run a language model over a split. If it is stopped, the same command goes on with the answers that it has.

    Args:
        model: chat:MODEL, with the name that the server knows it by.
        endpoint: The URL of an OpenAI-compatible server, such as http://127.0.0.1:8000/v1.
        split: Such as val_unseen; val_unseen@100 is a fixed sample of 100.
        task: r2r, cvdn, reverie, r4r, rxr, aerial or my.module:NAME. Its options are flags too.
        out: Write the trajectories here, and every prompt and answer beside them, in NAME.chat.jsonl.
        json: Print one JSON object, with rates as fractions.
        prompt: A template file, with $instruction, $history, $surroundings, $choices and $previous_answer.
        request: A JSON object of more fields for each request, which has a `temperature` of 0 if the model takes one,
            and as many `max_tokens` as the answer needs. null removes a field.
        frames: In the air: send the colour frame. A model that reads only text needs --no-frames.
        retries: How often an answer that names no legal action is asked for again, before the agent stops.
        agents: Episodes, and so requests, at once. By default 8, or 2 with an outside simulator.
        budget_tokens: End the command once it has paid for so many. Cached answers are free.
        deadline_s: For each answer, with all waits for a rate limit or a failing server.
        cache: A folder that keeps the answers for later evaluations. By default they are kept only until this one has
            finished. With "none" nothing is kept, so a stopped evaluation starts afresh.
        key_variable: The environment variable that holds this server's key. By default OpenAI gets OPENAI_API_KEY,
            and any other server gets no key.
        seed: For --sample, and for pushed starts.
        sample: Ask with a temperature of 1 and with the seed, so that each seed has its own answers.
        video: Write the first episodes here as an MP4.
        video_episodes: How many.
    """
    given = flags.given(options)
    unfinished = journal_beside(out, video, video_episodes, find_task(task).options(split=split, **given))
    if out:
        require_replaceable(transcript_path(out), TRANSCRIPT)
    agent = ChatAgent(
        model.removeprefix(PREFIX),
        endpoint,
        prompt=prompt,
        request=({"temperature": 1, "seed": seed} if sample else {}) | _fields(request),
        frames=frames,
        retries=retries,
        budget_tokens=budget_tokens,
        deadline_s=deadline_s,
        cache=cache,
        key_variable=key_variable,
    )
    evaluation = msgspec.json.encode([agent.settings, task, split, seed, given], enc_hook=repr, order="sorted")
    under_way = unfinished / f"chat-{digest(evaluation)}"
    agent.keep_answers_in(under_way / "answers")
    journal = None if cache == NO_CACHE else under_way
    way_on = _GOING_ON if journal else _NOTHING_SAVED
    try:
        result = evaluate(agent, task, split, agents=agents, seed=seed, journal=journal, **given)
    except PolicyFault as fault:
        raise PolicyFault(f"{fault} {way_on}") from None
    except KeyboardInterrupt:
        print(way_on, file=sys.stderr)
        raise
    finally:
        if agent.paid_tokens:
            print(f"This command paid for {agent.paid_tokens:,} tokens.", file=sys.stderr)
    if out:
        result.write(out)
    usage = Usage.of(each.transcript for each in result.trajectories)
    more = {"chat": usage._asdict() | {"paid_tokens": agent.paid_tokens}}
    print_scores(model, result.world.options, len(result.trajectories), result.metrics, json, result.not_flown, more)
    if not json:
        print(usage)
    finish(result, video, video_episodes)
    _clear_up(under_way)


def _clear_up(under_way: Path) -> None:
    """Remove what this evaluation has left, also in earlier tries with another cache, which may be another model's."""
    shutil.rmtree(under_way, ignore_errors=True)
    with suppress(OSError):  # another evaluation's folder is there
        under_way.parent.rmdir()


def _fields(request: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(request, type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise InputError(f"""--request: {error}. Give a JSON object, such as '{{"max_tokens": 1000}}'.""") from None


def main(arguments: list[str]) -> None:
    flags.run_for_task(command, arguments, "gela eval", flags.offered_in_words, find_task("r2r").options())
