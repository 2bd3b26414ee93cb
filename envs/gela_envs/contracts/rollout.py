"""The one loop that runs episodes, for imitation, DAgger, RL, evaluation, live flights and replays alike."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Lock
from typing import Any, NamedTuple, Protocol

import numpy as np

from gela_core import InputError
from gela_envs.contracts.trajectory import NO_LABEL, Trajectory
from gela_envs.contracts.transcripts import Transcript
from gela_envs.contracts.world import STOP, Arrays, Ending, World, require_world


class Agent(Protocol):
    """Anything that can act. It keeps no state of its own, so any set of episodes can share a call.

    If it has an attribute `reads_text` that is true, its observations also hold "text": each instruction in words.
    """

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        """Return action logits (episodes, actions), and what to remember for each episode's next call.

        A memory is None at the start of an episode. The caller picks the action, which may be the
        teacher's: the next observation's "previous_action" tells what was done.
        """


def reads_text(agent: Agent | None) -> bool:
    return getattr(agent, "reads_text", False)


@dataclass(frozen=True)
class Behaviour:
    """How actions are chosen."""

    teacher_share: float = 0.0  # the chance, at each step, that the teacher's action is executed
    greedy: bool = False  # take the agent's best action instead of sampling
    seed: int = 0  # with an episode's number, this fixes all chance in it, whatever runs beside it
    weights_version: int = 0  # recorded in the trajectories
    keep_observations: bool = True  # an evaluation needs none, and frames are large
    temperature: float = 1.0  # the agent's logits are divided by it before an action is sampled
    patience: int | None = None  # an episode runs out of steps after so many in a row that are not the teacher's


class Step(NamedTuple):
    """What the running episodes are about to do. Each array has a row for each slot."""

    slots: np.ndarray
    observation: Arrays
    logits: np.ndarray | None  # the agent's
    teacher_actions: np.ndarray
    actions: np.ndarray


Watcher = Callable[[Step], None]
_Pending = Callable[[], tuple[Step, np.ndarray]]  # waits for a step, and the log probability of each of its actions


def rollout(
    world: World, agent: Agent | None, episodes: Iterable[int], behaviour: Behaviour, watch: Watcher | None = None
) -> Iterator[Trajectory]:
    """Run each episode once, yielding them as they end. With no agent, the teacher acts.

    A slot takes the next episode as soon as it is free, and idle slots cost nothing. An episode that is listed again
    runs again, with another seed.
    """
    require_world(world, "The first argument of `rollout`")
    if not world.labelled and (agent is None or behaviour.teacher_share > 0 or behaviour.patience is not None):
        raise InputError("This split has no goals, so it has no teacher. Use a labelled split.")
    if world.episode_texts is None and reads_text(agent):
        raise InputError("The agent reads text, but the world has none. Give it `episode_texts`.")
    waiting = _seeded(world, episodes, behaviour.seed)
    turns = deque[tuple[_SlotGroup, _Pending | None]]()
    turns.extend((_SlotGroup(world, slots, behaviour), None) for slots in _slots_by_turn(world))
    acting = Lock()  # an agent is never called twice at once
    with ThreadPoolExecutor(len(turns)) as threads:  # it starts none unless there are two groups
        while turns:
            group, pending = turns.popleft()
            if pending:
                yield from group.move(*pending(), watch)
            group.fill(waiting)
            if group.running:
                turns.append((group, group.begin_decision(agent, acting, threads)))


def _seeded(world: World, episodes: Iterable[int], seed: int) -> Iterator[tuple[int, np.random.Generator]]:
    """Yields each episode with its own random numbers, which are the same in a subset as in the whole split."""
    earlier_runs = Counter[int]()
    for episode in episodes:
        entropy = [seed, world.numbers_in_whole[episode]]
        if earlier_runs[episode]:
            entropy.append(earlier_runs[episode])
        earlier_runs[episode] += 1
        yield episode, np.random.default_rng(entropy)


def _slots_by_turn(world: World) -> list[range]:
    """Returns the groups of slots that move in turn. Most worlds have one.

    A world that `observes_slowly` has two, so that one half's frames are drawn while the other's are encoded and acted
    on. Its `observe_later` takes what it needs from the world at once, and returns a function that finishes the
    observation in another thread. The order of the turns is fixed, so timing changes no result.
    """
    # The class must have it, since a wrapper round such a world would pass the call on, and skip its own `observe`.
    if world.agents > 1 and world.observes_slowly and hasattr(type(world), "observe_later"):
        return [range(world.agents // 2), range(world.agents // 2, world.agents)]
    return [range(world.agents)]


class _SlotGroup:
    """Slots whose agents decide in one call, and move in one step of the world."""

    def __init__(self, world: World, slots: range, behaviour: Behaviour) -> None:
        self._world: Any = world
        self._slots = slots
        self._behaviour = behaviour
        self.running: dict[int, _RunningEpisode] = {}  # by slot

    def fill(self, waiting: Iterator[tuple[int, np.random.Generator]]) -> None:
        """Starts a waiting episode in each free slot."""
        world = self._world
        free_slots = [slot for slot in self._slots if slot not in self.running]
        for slot, (episode, rng) in zip(free_slots, waiting, strict=False):
            world.start(np.array([slot]), np.array([episode]), rng.integers(2**63, size=1, dtype=np.uint64))
            text = "" if world.episode_texts is None else world.episode_texts[episode]
            self.running[slot] = _RunningEpisode(world.episode_ids[episode], text, rng)

    def begin_decision(self, agent: Agent | None, acting: Lock, threads: ThreadPoolExecutor) -> _Pending:
        """Takes from the world all that the next decision needs. Another group may then use the world."""
        world = self._world
        slots = np.array(list(self.running))
        takes_turns = len(self._slots) < world.agents
        observed = world.observe_later(slots) if takes_turns else world.observe(slots)
        labels = world.teach(slots) if world.labelled else np.full(len(slots), NO_LABEL)
        self._targets = world.targets(slots) if world.labelled and self._behaviour.keep_observations else {}

        def decide() -> tuple[Step, np.ndarray]:
            observation = observed() if takes_turns else observed
            with acting:
                return self._decide(agent, slots, observation, labels)

        # Kept in `self`, it would make a cycle that holds the agent's weights until the garbage collector runs.
        return threads.submit(decide).result if takes_turns else decide

    def _decide(
        self, agent: Agent | None, slots: np.ndarray, observation: Arrays, labels: np.ndarray
    ) -> tuple[Step, np.ndarray]:
        """Returns the step to take, and the log probability of each of its actions."""
        if agent is None:
            return Step(slots, observation, logits=None, teacher_actions=labels, actions=labels), np.zeros(len(slots))
        episodes = self.running.values()
        shown = observation
        if reads_text(agent):
            shown = observation | {"text": np.array([episode.text for episode in episodes], object)}
        logits, memories = agent.act(shown, [episode.memory for episode in episodes])
        for row, episode in enumerate(episodes):
            episode.memory = memories[row]
        chances = _action_chances(logits, labels, self._behaviour)
        actions = draw_by_chance(chances, np.array([episode.rng.random() for episode in episodes]))
        log_probs = np.log(chances[np.arange(len(slots)), actions])
        return Step(slots, observation, logits, teacher_actions=labels, actions=actions), log_probs

    def move(self, step: Step, log_probs: np.ndarray, watch: Watcher | None) -> Iterator[Trajectory]:
        """Carries out the decision that was begun, and yields the episodes that it ends."""
        behaviour = self._behaviour
        if watch:
            watch(step)
        rewards, endings = self._world.step(step.slots, step.actions)
        kept = step.observation if behaviour.keep_observations else {"instruction": step.observation["instruction"]}
        for row, episode in enumerate(self.running.values()):
            episode.observations.append((kept, row))
            episode.targets.append((self._targets, row))
            episode.note(step.actions[row], step.teacher_actions[row], rewards[row], log_probs[row])
        if behaviour.patience is not None:
            lost = np.array([episode.disagreements >= behaviour.patience for episode in self.running.values()])
            endings = np.where(lost & (endings == Ending.RUNNING), Ending.OUT_OF_STEPS, endings)
        for row in np.flatnonzero(endings).tolist():
            slot = int(step.slots[row])
            yield self.running.pop(slot).finish(self._world, slot, Ending(endings[row]), behaviour)


@dataclass
class _RunningEpisode:
    """What has happened so far in an episode that is under way."""

    id: str
    text: str
    rng: np.random.Generator
    memory: Any = None
    disagreements: int = 0  # with the teacher, in a row
    observations: list[tuple[Arrays, int]] = field(default_factory=list)  # a batch, and this episode's row in it
    targets: list[tuple[Arrays, int]] = field(default_factory=list)  # likewise
    actions: list[int] = field(default_factory=list)
    teacher_actions: list[int] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)

    def note(self, action: int, teacher_action: int, reward: float, log_prob: float) -> None:
        self.actions.append(action)
        self.teacher_actions.append(teacher_action)
        self.rewards.append(reward)
        self.log_probs.append(log_prob)
        self.disagreements = 0 if action == teacher_action else self.disagreements + 1

    def finish(self, world: World, slot: int, ending: Ending, behaviour: Behaviour) -> Trajectory:
        slots = np.array([slot])
        if ending == Ending.OUT_OF_STEPS:
            self.observations.append((world.observe(slots), 0))
        first_batch, first_row = self.observations[0]
        instruction = first_batch["instruction"][first_row]
        return Trajectory(
            episode_id=self.id,
            instruction=instruction[instruction != 0],
            observations=_stacked(self.observations, without="instruction"),
            actions=np.array(self.actions, np.int64),
            teacher_actions=np.array(self.teacher_actions, np.int64),
            rewards=np.array(self.rewards, np.float32),
            log_probs=np.array(self.log_probs, np.float32),
            weights_version=behaviour.weights_version,
            ending=ending,
            route=world.route(slot),
            fault=world.faults.get(slot, ""),
            metrics={name: float(values[0]) for name, values in world.score(slots).items()},
            targets=_stacked([(batch, row) for batch, row in self.targets if batch]),
            text=self.text if behaviour.keep_observations else "",
            answer=world.answer(slot),
            transcript=list(self.memory) if isinstance(self.memory, Transcript) else [],
        )


def _stacked(steps: list[tuple[Arrays, int]], without: str = "") -> Arrays:
    """Returns an episode's row of each step's batch, as one array for each name."""
    names = steps[0][0] if steps else ()
    return {name: np.array([batch[name][row] for batch, row in steps]) for name in names if name != without}


def _action_chances(logits: np.ndarray, labels: np.ndarray, behaviour: Behaviour) -> np.ndarray:
    """Returns the mixture β·teacher + (1 − β)·agent, as probabilities (episodes, actions)."""
    best = logits.max(axis=1, keepdims=True)
    if not np.isfinite(best).all():
        raise FloatingPointError("The policy's logits are not finite. If it is training, lower the learning rate.")
    actions = np.arange(logits.shape[1])
    if behaviour.greedy:
        weights = actions == logits.argmax(axis=1)[:, None]
    else:
        weights = np.exp((logits - best) / behaviour.temperature, dtype=np.float64)
    by_agent = weights / weights.sum(axis=1, keepdims=True)
    by_teacher = actions == labels[:, None]
    return behaviour.teacher_share * by_teacher + (1 - behaviour.teacher_share) * by_agent


def draw_by_chance(chances: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Returns a column for each row of `chances`, drawn with that row's `uniform` number in [0, 1)."""
    cumulative = chances.cumsum(axis=1)
    return (cumulative <= uniform[:, None] * cumulative[:, -1:]).sum(axis=1)


def replay(
    world: World,
    actions: Mapping[int, Sequence[int]],
    agent: Agent | None = None,
    watch: Watcher | None = None,
    behaviour: Behaviour | None = None,
) -> Iterator[Trajectory]:
    """Runs episodes that take their `actions`, then STOP. An `agent` still decides, and `watch` sees its logits."""
    follower = _KnownActions(actions, agent)

    def watch_agent(step: Step) -> None:
        if watch:
            watch(step._replace(logits=follower.logits))

    return rollout(world, follower, actions, behaviour or Behaviour(), watch_agent)


class _KnownActions:
    """Follows a script in each episode. Its memory is the rest of that script, and the agent's own memory."""

    def __init__(self, actions: Mapping[int, Sequence[int]], agent: Agent | None) -> None:
        self._waiting = iter(actions.values())  # episodes begin in order
        self._agent = agent
        self.reads_text = reads_text(agent)
        self.logits: np.ndarray | None = None

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        scripts = [memory[0] if memory else iter(next(self._waiting)) for memory in memories]
        agent_memories: Sequence[Any] = [memory[1] if memory else None for memory in memories]
        if self._agent:
            self.logits, agent_memories = self._agent.act(observation, agent_memories)
        certain = np.full(observation["action_mask"].shape, -np.inf)
        certain[np.arange(len(scripts)), [next(script, STOP) for script in scripts]] = 0
        return certain, list(zip(scripts, agent_memories, strict=True))
