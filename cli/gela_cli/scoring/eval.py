"""`gela eval RUN --split S`, and `gela eval chat:MODEL --endpoint URL --split S`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from gela_agent import ChatAgent
from gela_agent.devices import Precision
from gela_cli import flags
from gela_cli.output import print_scores
from gela_core import InputError, PolicyFault, SimulatorFault
from gela_core.files import data_root
from gela_core.outputs import TRANSCRIPT, VIDEO, require_replaceable
from gela_envs import Task, find_task
from gela_envs.contracts.transcripts import Usage, transcript_path
from gela_training import evaluate
from gela_training.evaluation.evaluate import require_results_replaceable
from gela_training.evaluation.own_world import options_for
from gela_training.experiments.sources import marked

_CHAT = "chat:"


@dataclass(frozen=True)
class PolicyFlags:
    # Add GELA's accuracy on single steps (SAP), and its Effective Attention from phrases to their landmarks (e2l) and
    # back (l2e).
    analysis: bool = False
    # For Effective Attention: a folder of {split}_gel.jsonl, "captions", "views" or "objects" to make labels, or
    # "none". By default, the data's own.
    labels: str | None = None
    envs: int = 0  # Ray actors; 0 runs in this process
    device: str = "auto"  # auto, cpu, cuda or cuda:N
    keys: Path | None = None  # the client.key that `gela keys` made, for a policy server that has keys
    # Without --envs: bfloat16 speeds up a large model where the device has it, and changes a few actions.
    precision: Precision = "float32"
    depth_weights: str | None = None  # where a drone's DD-PPO file is now, if it has moved
    colour_model: str | None = None  # where its ResNet is now
    other_inputs: bool = False  # run it even on features or encoders that it was not trained with; the output says so


@dataclass(frozen=True)
class ChatFlags:
    endpoint: str  # the URL of an OpenAI-compatible server, such as http://127.0.0.1:8000/v1
    prompt: Path | None = None  # a template with $instruction, $history, $surroundings, $choices and $previous_answer
    # A JSON object of more fields for each request, which has a `temperature` of 0 if the model takes one, and as many
    # `max_tokens` as the answer needs. null removes a field.
    request: str = "{}"
    frames: bool = True  # in the air, send the colour frame; a model that reads only text needs --no-frames
    retries: int = 2  # how often an answer that names no legal action is asked for again, before the agent stops
    budget_tokens: int | None = None  # end the command once it has paid for so many; cached answers are free
    deadline_s: float = 300.0  # for each answer, with all waits for a rate limit or a failing server
    # A folder that keeps the answers for later evaluations. By default they are kept only until this one has finished.
    # With "none" nothing is kept, so a stopped evaluation starts afresh.
    cache: str | None = None
    # The environment variable that holds this server's key. By default OpenAI gets OPENAI_API_KEY, and any other
    # server gets no key.
    key_variable: str | None = None


def command(
    policy: str,
    /,
    split: str,
    agent_flags: PolicyFlags | ChatFlags,
    options: Any,
    task: str | None = None,
    out: Path | None = None,
    json: bool = False,
    agents: int | None = None,
    seed: int = 0,
    sample: bool = False,
    video: Path | None = None,
    video_episodes: int = 8,
) -> None:
    """Run an agent over a split, each episode exactly once. If it is interrupted, the same command goes on.

    Args:
        policy: A run, a checkpoint, the tcp://HOST:PORT of `gela serve`, or a baseline: random, stop, teacher,
            and in the air action-sampling (AerialVLN's shares), action-sampling-s (AerialVLN-S's) or
            action-sampling-counted (the train split's). Or chat:MODEL, a language model by the name that its server
            knows it by, whose flags `gela eval chat:MODEL --help` lists.
        split: Such as val_seen, val_unseen or test; val_unseen@200 is a fixed sample of 200.
        task: r2r, cvdn, reverie, r4r, rxr, aerial, map2seq or my.module:NAME. By default a run's own, or r2r for a
            language model. Either way a run keeps its own data, features and options, unless flags override them.
        out: Write the trajectories here, in the task's result format. A language model's prompts and answers go
            beside them, in NAME.chat.jsonl.
        json: Print one JSON object, with rates as fractions.
        agents: Episodes that each actor runs at once. By default 2; with neither Ray nor a simulator, 64 for a policy
            and 8 for a language model.
        seed: For sampled actions, and for pushed starts.
        sample: Draw each action by the policy's probabilities, instead of taking its best. Baselines always do. A
            language model is asked with a temperature of 1 and with the seed, so each seed has its own answers.
        video: Write the first episodes here as an MP4: colour, depth, map and instruction; indoors, the graph.
        video_episodes: How many.
    """
    settings = flags.given(options)
    if video_episodes < 1:
        raise InputError(f"--video-episodes must be at least 1, not {video_episodes}.")
    if video:
        require_replaceable(video, VIDEO)
    if out and video and out.resolve() == video.resolve():
        raise InputError(f"The video would replace the results in {out}. Give --video another name.")
    if out:
        require_results_replaceable(out, options_for(policy, task, settings | {"split": split}))
    if isinstance(agent_flags, ChatFlags):
        if out:
            require_replaceable(transcript_path(out), TRANSCRIPT)
        agent: str | ChatAgent = _chat_agent(policy, agent_flags, seed if sample else None)
    else:
        agent = policy
        settings |= asdict(agent_flags) | {"analysis": agent_flags.analysis or agent_flags.labels is not None}

    journal = out.with_name(f"{out.name[:200]}.unfinished") if out else data_root() / "unfinished"
    with _saying_how_to_go_on(agent):
        result = evaluate(agent, task, split, agents=agents, seed=seed, sample=sample, journal=journal, **settings)
    if out:
        result.write(out)

    name = marked(policy, result.other_inputs)
    more: dict[str, object] = {"other_inputs": result.other_inputs} if result.other_inputs else {}
    if isinstance(agent, ChatAgent):
        usage = Usage.of(each.transcript for each in result.trajectories)
        more["chat"] = usage._asdict() | {"paid_tokens": agent.paid_tokens}
    print_scores(name, result.world.options, len(result.trajectories), result.metrics, json, result.not_flown, more)
    if isinstance(agent, ChatAgent) and not json:
        print(usage)
    if video:
        result.film(video, video_episodes)
    if result.not_flown:
        raise SimulatorFault("Not every episode could be flown. Mend the simulator; the same command flies the rest.")
    result.discard_journal()


def _chat_agent(policy: str, chat: ChatFlags, sampling_seed: int | None) -> ChatAgent:
    try:
        request = msgspec.json.decode(chat.request, type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise InputError(f"""--request: {error}. Give a JSON object, such as '{{"max_tokens": 1000}}'.""") from None
    if sampling_seed is not None:
        request = {"temperature": 1, "seed": sampling_seed} | request
    settings: dict[str, Any] = asdict(chat) | {"request": request}
    return ChatAgent(policy.removeprefix(_CHAT), **settings)


@contextmanager
def _saying_how_to_go_on(agent: str | ChatAgent) -> Iterator[None]:
    """Says what has been saved if the block is stopped, and what a language model has cost."""
    advice = "Any finished episodes are saved. The same command goes on from there."
    if isinstance(agent, ChatAgent):
        saved = "The answers so far are saved. The same command goes on from there."
        advice = saved if agent.keeps_answers else "With --cache none, nothing was saved."
    try:
        yield
    except PolicyFault as fault:
        raise PolicyFault(f"{fault} {advice}") from None
    except KeyboardInterrupt:
        print(advice, file=sys.stderr)
        raise
    finally:
        if isinstance(agent, ChatAgent) and agent.paid_tokens:
            print(f"This command paid for {agent.paid_tokens:,} tokens.", file=sys.stderr)


def main(arguments: list[str]) -> None:
    """Works out which flags apply, from the kind of agent and from the task, and runs the command."""
    task = flags.early_flags(arguments, "gela eval", task={}).task
    policy = arguments[0] if arguments and not arguments[0].startswith("-") else None
    asks_help = "-h" in arguments or "--help" in arguments
    usual = find_task(task).options() if task else None
    kind = ChatFlags if _names_language_model(arguments) else PolicyFlags
    if kind is ChatFlags:
        arguments = arguments if task else ["--task", "r2r", *arguments]
    elif policy and (task or Path(policy).expanduser().exists() or not asks_help):
        usual = options_for(policy, task, {})
    elif arguments and not (task or asks_help):
        raise InputError("Name the run first, or give --task.")
    for_kind = flags.with_flags(command, "agent_flags", kind)
    flags.run_for_task(for_kind, arguments, "gela eval", partial(_offered_options, kind), usual)


def _names_language_model(arguments: list[str]) -> bool:
    words = (word for before, word in pairwise(["", *arguments]) if before not in ("--out", "--video", "--task"))
    return any(word.startswith(_CHAT) and not Path(word).exists() for word in words)


def _offered_options(kind: type, task: Task) -> set[str]:
    names = flags.offered_in_words(task) if kind is ChatFlags else set(task.Options.names()) - flags.NOT_OFFERED
    flags.require_free(task, names, [each.name for each in fields(kind)])
    return names
