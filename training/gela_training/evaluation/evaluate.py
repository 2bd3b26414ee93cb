"""Running a policy or a baseline over a split, each episode exactly once."""

import logging
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from gela_agent import ChatAgent, Policy
from gela_agent.chat.prompts import in_words, require_words
from gela_agent.devices import Precision, using_threads
from gela_agent.registry import policy_name
from gela_core.cache import digest
from gela_core.errors import InputError, require_at_least
from gela_core.files import replacing
from gela_core.outputs import RESULTS, TRANSCRIPT, VIDEO, Kind, require_replaceable
from gela_core.progress import tracked
from gela_core.signals import termination_as_interrupt
from gela_envs import Agent, Behaviour, Task, Trajectory, World, WorldOptions
from gela_envs.aerial.exported import ExportedPolicy, is_exported
from gela_envs.contracts import transcripts
from gela_envs.contracts.rollout import replay
from gela_envs.indoor.maps.world import has_map
from gela_envs.scoring.results import not_flown
from gela_envs.scoring.scores import mean_scores
from gela_envs.task import built_in_tasks
from gela_sim_bridge.policy.client import PolicyClient
from gela_training.data.collector import Job, Streams, in_order, require_some_flown
from gela_training.data.world_content import option_files
from gela_training.distributed.actors import collectors, require_collectable
from gela_training.evaluation.analysis import Analysis
from gela_training.evaluation.conditions import write_conditions
from gela_training.evaluation.fingerprint import fingerprint
from gela_training.evaluation.journal import Journal, open_journal
from gela_training.evaluation.own_world import (
    is_baseline,
    options_for,
    other_inputs_in,
    served_options,
    taking_any_inputs,
)
from gela_training.runs.checkpoints import unchecked_policy
from gela_training.runs.mirror import is_uri

_LAST_PICTURES = 5  # a second on each episode's end
_CHAT_AGENTS = 8  # few enough for a new account's rate limit
_SMALL_WEIGHTS = 5_000_000
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns: each episode, and the mean scores."""

    trajectories: list[Trajectory]  # in the split's order, without their observations
    metrics: dict[str, float]  # empty on a split without goals
    world: World  # it is closed, so it is good only for its options and its episodes
    _seed: int
    _journal: Journal
    _language_model: str
    other_inputs: tuple[str, ...]  # those that are not what the policy was trained with, such as "features"
    _chat_folder: Path | None  # that holds a language model's answers and journals

    @property
    def not_flown(self) -> list[str]:
        """The episodes that a failing simulator cut short. They count as failures, scored where they stood."""
        return not_flown(self.trajectories)

    def write(self, path: str | Path) -> None:
        """Write the task's result file. A language model's prompts and answers go beside it, in NAME.chat.jsonl."""
        path = Path(path)
        options = self.world.options
        require_results_replaceable(path, options, self.world.files)
        if self._language_model:
            self._write_transcript(transcripts.transcript_path(path))
        options.task.write_results(path, options.for_task(), self.trajectories)
        write_conditions(path, options, self.other_inputs)

    def _write_transcript(self, path: Path) -> None:
        require_replaceable(path, TRANSCRIPT)
        options = self.world.options
        limits = {name: getattr(options, name) for name in transcripts.LIMITS if options.task.has(name)}
        header = transcripts.TranscriptHeader(transcripts.VERSION, self._language_model, has_map(self.world), **limits)
        conversations = (
            transcripts.Conversation(each.episode_id, each.ending, each.route, each.transcript)
            for each in self.trajectories
        )
        transcripts.write_transcript(path, header, conversations)

    def discard_journal(self) -> None:
        """Delete the saved episodes, once the results are safe. The same call then runs every episode again."""
        self._journal.discard()
        if self._chat_folder:
            shutil.rmtree(self._chat_folder, ignore_errors=True)
            with suppress(OSError):  # another evaluation's files are there
                self._chat_folder.parent.rmdir()

    def film(self, path: str | Path, episodes: int = 8) -> None:
        """Run the first episodes again, one after another, and write them as an MP4."""
        from gela_envs.pictures.video import recording

        require_replaceable(Path(path), VIDEO)
        actions = {number: each.actions.tolist() for number, each in enumerate(self.trajectories[:episodes])}
        behaviour = Behaviour(seed=self._seed, keep_observations=False)
        with closing(self.world.options.open()) as world, replacing(Path(path)) as scratch, recording(scratch) as add:
            for _ in replay(world, actions, None, lambda _: add(world.picture(0)), behaviour):
                for _ in range(_LAST_PICTURES):
                    add(world.picture(0))


def evaluate(
    policy: str | Path | Agent,
    task: str | Task | type[Task] | None = None,
    split: str = "val_unseen",
    *,
    envs: int = 0,
    agents: int | None = None,
    device: str = "auto",
    seed: int = 0,
    analysis: bool = False,
    labels: str | None = None,
    depth_weights: str | None = None,
    colour_model: str | None = None,
    keys: str | Path | None = None,
    precision: Precision | None = None,
    sample: bool = False,
    journal: str | Path | None = None,
    other_inputs: bool = False,
    **environment: Any,
) -> Evaluation:
    """Run an agent over a split, each episode exactly once.

    `policy` is a run, a checkpoint, an exported file, a policy server's address, a baseline's name or an `Agent`.
    `task` is a name, "my.module:NAME" or a `Task`. Other keywords are its options, such as `data` and `wrappers`.
    A run is scored in its own task and with its own options, unless they are given.
    Every agent takes its best action, unless it is to `sample` one. A baseline that is named always samples.
    `journal` is a folder. Episodes are saved there as they end, and the same call runs only those that are missing.
    `keys` are for a policy server that has some. `precision` is for a policy in this process; actors use float32.
    `analysis` adds a GELA policy's `sap`, `ea_e2l` and `ea_l2e` to the metrics. For the last two, `labels` is a
    folder of `{split}_gel.jsonl`, "captions", "views" or "objects" to make some, or "none"; by default, the data's own.
    `depth_weights` and `colour_model` say where a drone's frozen encoders are now, if they have moved.
    Features or encoders other than those that the policy was trained with are refused, unless `other_inputs`.
    """
    require_at_least(0, seed=seed)
    asked = options_for(policy, task, environment | {"split": split})
    baseline = str(policy) if is_baseline(policy, task) else None
    behaviour = Behaviour(greedy=not (sample or baseline), seed=seed, keep_observations=False)
    with ExitStack() as held:
        if baseline:
            agent = asked.task.baseline(baseline, asked)
        elif isinstance(policy, str) and policy.startswith("tcp://"):
            agent = held.enter_context(PolicyClient(policy, keys))
        else:
            encoder_paths = {"depth_weights": depth_weights, "colour_model": colour_model}
            agent = _open_agent(policy, asked.task, device, encoder_paths)

        chat_folder = None
        if isinstance(agent, ChatAgent):
            held.callback(agent.close)
            if envs:
                raise InputError("A language model runs in this process, to keep its budget. Set `agents`, not `envs`.")
            if agents is None and not asked.external_simulator:
                agents = _CHAT_AGENTS
            if journal:
                chat_folder = Path(journal) / _chat_folder_name(agent, asked, seed, environment)
                agent.keep_answers_in(chat_folder / "answers")
            journal = chat_folder if agent.keeps_answers else None

        world = _world_for(agent, asked.for_baseline() if baseline else asked, environment, device if envs else None)
        changed_inputs = tuple(other_inputs_in(agent, world, other_inputs))
        if isinstance(agent, Policy):
            agent.precision = precision or agent.precision
            agent = taking_any_inputs(agent) if changed_inputs else agent
            agent.attach(world)
        require_collectable(envs, agents, world.options)
        held.enter_context(threads_for(agent))
        analyser = Analysis(agent, world, labels) if analysis else None

        saved = Journal(None)
        if journal:
            name = fingerprint(agent, asked, world, {"baseline": baseline, "behaviour": behaviour})
            saved = open_journal(Path(journal), name, world)

        @cache  # Ray starts only if the journal lacks something
        def pool() -> Streams:
            own_code = policy_name(agent) if isinstance(agent, Policy) else f"{type(agent).__module__}:"
            return held.enter_context(collectors(envs, agents, world.options, [own_code]))

        trajectories = _every_episode(agent, world, behaviour, saved, pool)
        metrics = mean_scores([each.metrics for each in trajectories])
        if analyser:
            metrics |= saved.figures_of(analyser.name, lambda: analyser.figures(pool()))
    language_model = agent.model if isinstance(agent, ChatAgent) else ""
    return Evaluation(trajectories, metrics, world, seed, saved, language_model, changed_inputs, chat_folder)


def require_results_replaceable(path: Path, options: WorldOptions, inputs: Iterable[Path] = ()) -> None:
    """Refuses to write results over anything but earlier ones. A task's own form is known by reading it."""
    kind: Kind | None = RESULTS
    if path.is_file() and not RESULTS.holds(path) and options.task not in built_in_tasks():
        with suppress(InputError, ValueError, LookupError):
            kind = None if options.task.read_results(path, options.whole(), partial=True) else RESULTS
    require_replaceable(path, kind, [*inputs, *option_files(options).values()])


def _chat_folder_name(agent: ChatAgent, asked: WorldOptions, seed: int, given: Mapping[str, Any]) -> str:
    """Returns a name that depends only on the call, so that paid answers outlast a change to the code or the data."""

    def named(value: object) -> str:  # the `repr` of a function or a wrapper would hold its address in memory
        return repr(value) if isinstance(value, Path) else getattr(value, "__qualname__", type(value).__qualname__)

    call = [agent.settings, asked.task.name, asked.split, seed, given]
    return f"chat-{digest(msgspec.json.encode(call, enc_hook=named, order='sorted'))}"


def threads_for(agent: Agent | None) -> AbstractContextManager[None]:
    """Limits a small policy to one thread. It gains little from more and waits for all, so a busy core stalls it."""
    if not isinstance(agent, Policy) or getattr(agent.config, "text_encoder", None):
        return nullcontext()
    weights = sum(weight.numel() for weight in agent.parameters())
    return using_threads(1) if weights < _SMALL_WEIGHTS else nullcontext()


def _world_for(agent: Agent | None, options: WorldOptions, given: Mapping[str, Any], device: str | None) -> World:
    """Returns a closed world that fits the agent. Its frames are encoded on `device`, or else on the agent's."""
    if isinstance(agent, PolicyClient | ExportedPolicy):
        options = served_options(agent, options, given)
    if isinstance(agent, Policy):
        options = agent.interface.applied_to(options.changed(observation="indices"), device or str(agent.device))
    world = (in_words(options) if isinstance(agent, ChatAgent) else options).listing()
    if isinstance(agent, ChatAgent):
        require_words(world)
    if isinstance(agent, Policy):
        agent.interface.check(world)
    absent = {str(scene) for scene in options.scenes or ()} - {str(scene) for scene in world.episode_scenes.tolist()}
    if absent:
        raise InputError(f"{world.source} has no episodes to run in scene {min(absent)}. Leave it out.")
    return world


def _every_episode(
    agent: Agent | None, world: World, behaviour: Behaviour, saved: Journal, pool: Callable[[], Streams]
) -> list[Trajectory]:
    """Returns every episode, in the split's order. Those that the journal has are not run again."""
    earlier = list(saved.episodes.values())
    episodes = range(len(world.episode_ids))
    missing = [number for number, name in enumerate(world.episode_ids) if name not in saved.episodes]
    if not missing:
        return in_order(episodes, world, earlier)
    if earlier:
        _log.warning("Going on: %d of the %d episodes were finished earlier.", len(earlier), len(episodes))
    ending = saved.saving(pool().as_they_end(Job.of(world, missing, behaviour), agent))
    with termination_as_interrupt(), closing(tracked(ending, "evaluating", len(episodes), len(earlier))) as ended:
        return in_order(episodes, world, require_some_flown(chain(earlier, ended)))


def _open_agent(policy: str | Path | Agent, task: Task, device: str, encoder_paths: Mapping[str, str | None]) -> Agent:
    if not isinstance(policy, str | Path):
        if isinstance(policy, Policy):
            policy.interface = policy.interface.with_encoders_at(encoder_paths)
        return policy
    if not (is_uri(policy) or Path(policy).expanduser().exists()):
        names = ", ".join(task.baselines())
        raise InputError(f"{policy} is not a run, a checkpoint or a baseline of {task.name} ({names}). Check the path.")
    return ExportedPolicy(policy) if is_exported(policy) else unchecked_policy(policy, device, **encoder_paths)
