"""Running a policy or a baseline over a split, each episode exactly once."""

import logging
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from gela_agent import ChatAgent, Policy
from gela_agent.chat.prompts import in_words, require_words
from gela_agent.devices import Precision, using_threads
from gela_agent.registry import policy_name
from gela_core import InputError
from gela_core.errors import require_at_least
from gela_core.files import replacing
from gela_core.outputs import RESULTS, TRANSCRIPT, VIDEO, Kind, require_replaceable
from gela_core.progress import tracked
from gela_core.signals import termination_as_interrupt
from gela_envs import Agent, Behaviour, Task, Trajectory, World, WorldOptions
from gela_envs.aerial.exported import ExportedPolicy, is_exported
from gela_envs.contracts.replay import replay
from gela_envs.contracts.transcripts import (
    LIMITS,
    VERSION,
    Conversation,
    TranscriptHeader,
    transcript_path,
    write_transcript,
)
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
from gela_training.evaluation.fitting import other_inputs_in, served_options, taking_any_inputs
from gela_training.evaluation.journal import Journal
from gela_training.evaluation.own_world import is_baseline, options_for
from gela_training.evaluation.probing import open_journal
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
    _world: World
    _seed: int = 0
    _journal: Journal = field(default_factory=lambda: Journal(None))
    _language_model: str = ""
    other_inputs: tuple[str, ...] = ()  # those that are not what the policy was trained with, such as "features"
    _answers: Path | None = None  # the folder of a language model's, unless it has a cache

    @property
    def world(self) -> World:
        """Closed, so good only for its options and its episodes."""
        return self._world

    @property
    def not_flown(self) -> list[str]:
        """The episodes that a failing simulator cut short. They count as failures, scored where they stood."""
        return not_flown(self.trajectories)

    def write(self, path: str | Path) -> None:
        """Write the task's result file. A language model's prompts and answers go beside it, in NAME.chat.jsonl."""
        options = self._world.options
        require_results_replaceable(Path(path), options, self._world.files)
        if self._language_model:
            require_replaceable(transcript_path(Path(path)), TRANSCRIPT)
            limits = {name: getattr(options, name) for name in LIMITS if options.task.has(name)}
            said = (
                Conversation(each.episode_id, each.ending, each.route, each.transcript) for each in self.trajectories
            )
            header = TranscriptHeader(VERSION, self._language_model, has_map(self._world), **limits)
            write_transcript(transcript_path(Path(path)), header, said)
        options.task.write_results(Path(path), options.for_task(), self.trajectories)
        write_conditions(Path(path), options, self.other_inputs)

    def discard_journal(self) -> None:
        """Once the results are safe. The same call then runs every episode again."""
        if self._answers:
            shutil.rmtree(self._answers, ignore_errors=True)
        self._journal.discard()

    def film(self, path: str | Path, episodes: int = 8) -> None:
        """Run the first episodes again, one after another, and write them as an MP4."""
        from gela_envs.pictures.video import recording

        require_replaceable(Path(path), VIDEO)
        actions = {number: each.actions.tolist() for number, each in enumerate(self.trajectories[:episodes])}
        behaviour = Behaviour(seed=self._seed, keep_observations=False)
        with closing(self._world.options.open()) as world, replacing(Path(path)) as scratch, recording(scratch) as add:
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
    with ExitStack() as held:
        if baseline:
            agent, options = asked.task.baseline(baseline, asked), asked.for_baseline()
        elif isinstance(policy, str) and policy.startswith("tcp://"):
            agent, options = held.enter_context(PolicyClient(policy, keys)), asked
        else:
            places = {"depth_weights": depth_weights, "colour_model": colour_model}
            agent, options = _agent(policy, asked.task, device, places), asked
        if isinstance(agent, ChatAgent):
            agents = _chat_agents(envs, agents, options)
            held.callback(agent.close)
        if isinstance(agent, Policy):
            agent.precision = precision or agent.precision
        world = _world_for(agent, options, environment, device if envs else None)
        others = other_inputs_in(agent, world, other_inputs)
        if isinstance(agent, Policy):
            agent = taking_any_inputs(agent) if others else agent
            agent.attach(world)
        require_collectable(envs, agents, world.options)
        held.enter_context(threads_for(agent))
        looking_inside = Analysis(agent, world, labels) if analysis else None
        behaviour = Behaviour(greedy=not (sample or baseline), seed=seed, keep_observations=False)
        settings = {"baseline": baseline, "behaviour": behaviour}
        saved, answers = Journal(None), None
        if journal and isinstance(agent, ChatAgent):  # its fingerprint changes once it has a place for its answers
            agent.keep_answers_in(answers := Path(journal) / f"{fingerprint(agent, asked, world, settings)}.answers")
        if journal:
            saved = open_journal(Path(journal), fingerprint(agent, asked, world, settings), world)
        parts = [policy_name(agent) if isinstance(agent, Policy) else f"{type(agent).__module__}:"]
        pool = cache(lambda: held.enter_context(collectors(envs, agents, world.options, parts)))  # only if it is needed
        trajectories = _every_episode(agent, world, behaviour, saved, pool)
        inside = saved.figures_of(looking_inside.name, lambda: looking_inside.figures(pool())) if looking_inside else {}
    metrics = mean_scores([each.metrics for each in trajectories]) | inside
    language_model = agent.model if isinstance(agent, ChatAgent) else ""
    return Evaluation(trajectories, metrics, world, seed, saved, language_model, tuple(others), answers)


def require_results_replaceable(path: Path, options: WorldOptions, inputs: Iterable[Path] = ()) -> None:
    """Refuses to write results over anything but earlier ones. A task's own form is known by reading it."""
    kind: Kind | None = RESULTS
    if path.is_file() and not RESULTS.holds(path) and options.task not in built_in_tasks():
        with suppress(InputError, ValueError, LookupError):
            kind = None if options.task.read_results(path, options.whole(), partial=True) else RESULTS
    require_replaceable(path, kind, [*inputs, *option_files(options).values()])


def _chat_agents(envs: int, agents: int | None, options: WorldOptions) -> int | None:
    if envs:
        raise InputError("A language model runs in this process, which keeps its budget. Set `agents`, and not `envs`.")
    return _CHAT_AGENTS if agents is None and not options.external_simulator else agents


def threads_for(agent: Agent | None) -> AbstractContextManager[None]:
    """A small policy gets one. Its operations gain little from more and wait for all, so a busy core stalls them."""
    if not isinstance(agent, Policy) or getattr(agent.config, "text_encoder", None):
        return nullcontext()
    return using_threads(1) if sum(weight.numel() for weight in agent.parameters()) < _SMALL_WEIGHTS else nullcontext()


def _world_for(agent: Agent | None, options: WorldOptions, given: Mapping[str, Any], device: str | None) -> World:
    """Closed, and speaking as the agent expects. Its frames are encoded on `device`, or else on the agent's."""
    if isinstance(agent, PolicyClient | ExportedPolicy):
        options = served_options(agent, options, given)
    if isinstance(agent, Policy):
        options = agent.interface.applied_to(options.changed(observation="indices"), device or str(agent.device))
    world = (in_words(options) if isinstance(agent, ChatAgent) else options).listing()
    if isinstance(agent, ChatAgent):
        require_words(world)
    if isinstance(agent, Policy):
        agent.interface.check(world)
    if absent := set(map(str, options.scenes or ())) - set(map(str, world.episode_scenes.tolist())):
        raise InputError(f"{world.source} has no episodes to run in scene {min(absent)}. Leave it out.")
    return world


def _every_episode(
    agent: Agent | None, world: World, behaviour: Behaviour, saved: Journal, pool: Callable[[], Streams]
) -> list[Trajectory]:
    """In the split's order. Those that the journal has are not run again."""
    earlier, episodes = list(saved.episodes.values()), range(len(world.episode_ids))
    missing = [number for number, name in enumerate(world.episode_ids) if name not in saved.episodes]
    if not missing:
        return in_order(episodes, world, earlier)
    if earlier:
        _log.warning("Going on: %d of the %d episodes were finished earlier.", len(earlier), len(episodes))
    ending = saved.saving(pool().as_they_end(Job.of(world, missing, behaviour), agent))
    with termination_as_interrupt(), closing(tracked(ending, "evaluating", len(episodes), len(earlier))) as ended:
        return in_order(episodes, world, require_some_flown(chain(earlier, ended)))


def _agent(policy: str | Path | Agent, task: Task, device: str, places: Mapping[str, str | None]) -> Agent:
    if not isinstance(policy, str | Path):
        if isinstance(policy, Policy):
            policy.interface = policy.interface.with_encoders_at(places)
        return policy
    if not (is_uri(policy) or Path(policy).expanduser().exists()):
        names = ", ".join(task.baselines())
        raise InputError(f"{policy} is not a run, a checkpoint or a baseline of {task.name} ({names}). Check the path.")
    return ExportedPolicy(policy) if is_exported(policy) else unchecked_policy(policy, device, **places)
