"""The one loop that runs episodes, for imitation, DAgger, RL, evaluation and live flights alike."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from gela_core import InputError
from gela_envs.contracts.trajectory import NO_LABEL, Trajectory
from gela_envs.contracts.transcripts import Transcript
from gela_envs.contracts.turns import Turns
from gela_envs.contracts.world import Arrays, Ending, World


class Agent(Protocol):
    """Anything that can act. It keeps no state of its own, so any set of episodes can share a call.

    If it has an attribute `reads_text` that is true, its observations also hold "text": each instruction in words.
    """

    def act(self, observation: Arrays, memories: Sequence[Any]) -> tuple[np.ndarray, Sequence[Any]]:
        """Return action logits (episodes, actions), and what to remember for each episode's next call.

        A memory is None at the start of an episode. The caller picks the action, which may be the
        teacher's: the next observation's "previous_action" tells what was done.
        """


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
_Pending = Callable[[], tuple[Step, np.ndarray, Arrays]]  # waits for a step, its actions' log π, and its targets


def rollout(
    world: World, agent: Agent | None, episodes: Iterable[int], behaviour: Behaviour, watch: Watcher | None = None
) -> Iterator[Trajectory]:
    """Run each episode once, yielding them as they end. With no agent, the teacher acts.

    A slot takes the next episode as soon as it is free, and idle slots cost nothing. An episode that is listed again
    runs again, with another seed.
    """
    if not world.labelled and (agent is None or behaviour.teacher_share > 0 or behaviour.patience is not None):
        raise InputError("This split has no goals, so it has no teacher. Use a labelled split.")
    texts = getattr(world, "episode_texts", None)  # here and below: a world need not be a subclass of `World`
    if texts is None and getattr(agent, "reads_text", False):
        raise InputError("The agent reads text, but the world has none. Give it `episode_texts`.")
    waiting, begun = iter(episodes), Counter[int]()
    in_whole = getattr(world, "numbers_in_whole", range(len(world.episode_ids)))  # a subset changes no episode's seed

    def fill(slots: range, running: dict[int, _RunningEpisode]) -> None:
        for slot, number in zip([slot for slot in slots if slot not in running], waiting, strict=False):
            rng = np.random.default_rng([behaviour.seed, in_whole[number], *filter(None, [begun[number]])])
            begun[number] += 1
            world.start(np.array([slot]), np.array([number]), rng.integers(2**63, size=1, dtype=np.uint64))
            running[slot] = _RunningEpisode(world.episode_ids[number], "" if texts is None else texts[number], rng)

    with closing(Turns(world)) as turns:
        groups = deque[tuple[range, dict[int, _RunningEpisode], _Pending | None]](
            (each, {}, None) for each in turns.groups
        )
        while groups:
            slots, running, pending = groups.popleft()
            for slot, ending in _move(world, running, *pending(), behaviour, watch) if pending else ():
                yield running.pop(slot).finish(world, slot, ending, behaviour)
            fill(slots, running)
            if running:
                groups.append((slots, running, _decide(world, agent, running, behaviour, turns)))


@dataclass
class _RunningEpisode:
    """An episode under way."""

    id: str
    text: str
    rng: np.random.Generator
    memory: Any = None
    disagreements: int = 0  # with the teacher, in a row
    seen: list[tuple[Arrays, int]] = field(default_factory=list)  # a batch, and this episode's row in it
    targets: list[tuple[Arrays, int]] = field(default_factory=list)  # likewise
    done: list[tuple[int, int, float, float]] = field(default_factory=list)  # action, label, reward, log π

    def finish(self, world: World, slot: int, ending: Ending, behaviour: Behaviour) -> Trajectory:
        slots = np.array([slot])
        if ending == Ending.OUT_OF_STEPS:
            self.seen.append((world.observe(slots), 0))
        first, first_row = self.seen[0]
        actions, labels, rewards, log_probs = zip(*self.done, strict=True)
        instruction = first["instruction"][first_row]
        return Trajectory(
            episode_id=self.id,
            instruction=instruction[instruction != 0],
            observations=_stacked(self.seen, first.keys() - {"instruction"}),
            actions=np.array(actions, np.int64),
            teacher_actions=np.array(labels, np.int64),
            rewards=np.array(rewards, np.float32),
            log_probs=np.array(log_probs, np.float32),
            weights_version=behaviour.weights_version,
            ending=ending,
            route=world.route(slot),
            fault=world.faults.get(slot, ""),
            metrics={name: float(values[0]) for name, values in world.score(slots).items()},
            targets=_stacked(self.targets, self.targets[0][0].keys()) if self.targets else {},
            text=self.text if behaviour.keep_observations else "",
            answer=world.answer(slot) if hasattr(world, "answer") else {},
            transcript=list(self.memory) if isinstance(self.memory, Transcript) else [],
        )


def _stacked(rows: list[tuple[Arrays, int]], names: Collection[str]) -> Arrays:
    return {name: np.array([batch[name][row] for batch, row in rows]) for name in rows[0][0] if name in names}


def _decide(
    world: World, agent: Agent | None, running: dict[int, _RunningEpisode], behaviour: Behaviour, turns: Turns
) -> _Pending:
    """Begin one decision in every running episode. Once this returns, it needs the world no more."""
    slots, episodes = np.array(list(running)), list(running.values())
    observed = turns.observe(slots)
    labels = world.teach(slots) if world.labelled else np.full(len(slots), NO_LABEL)
    taught = world.labelled and behaviour.keep_observations and hasattr(world, "targets")
    targets = world.targets(slots) if taught else {}

    def decide(observation: Arrays) -> tuple[Step, np.ndarray, Arrays]:
        if agent is None:
            return Step(slots, observation, None, labels, labels), np.zeros(len(slots)), targets
        words = getattr(agent, "reads_text", False) and {"text": np.array([each.text for each in episodes], object)}
        logits, memories = agent.act(observation | words if words else observation, [each.memory for each in episodes])
        for row, episode in enumerate(episodes):
            episode.memory = memories[row]
        chances = _action_chances(logits, labels, behaviour)
        actions = draw_by_chance(chances, np.array([episode.rng.random() for episode in episodes]))
        log_probs = np.log(chances[np.arange(len(slots)), actions])
        return Step(slots, observation, logits, labels, actions), log_probs, targets

    return turns.begin(observed, decide)


def _move(
    world: World,
    running: dict[int, _RunningEpisode],
    step: Step,
    log_probs: np.ndarray,
    targets: Arrays,
    behaviour: Behaviour,
    watch: Watcher | None,
) -> list[tuple[int, Ending]]:
    """Carry a step out, and return the episodes that it ended."""
    (slots, observation, _, labels, actions), episodes = step, running.values()
    if watch:
        watch(step)
    rewards, endings = world.step(slots, actions)
    kept = observation if behaviour.keep_observations else {"instruction": observation["instruction"]}
    for row, episode in enumerate(episodes):
        episode.seen.append((kept, row))
        if targets:
            episode.targets.append((targets, row))
        episode.done.append((actions[row], labels[row], rewards[row], log_probs[row]))
        episode.disagreements = 0 if actions[row] == labels[row] else episode.disagreements + 1
    if behaviour.patience is not None:
        lost = np.array([episode.disagreements >= behaviour.patience for episode in episodes])
        endings = np.where(lost & (endings == Ending.RUNNING), Ending.OUT_OF_STEPS, endings)
    return [(int(slots[row]), Ending(endings[row])) for row in np.flatnonzero(endings)]


def _action_chances(logits: np.ndarray, labels: np.ndarray, behaviour: Behaviour) -> np.ndarray:
    """The mixture β·teacher + (1 − β)·agent, as probabilities (episodes, actions)."""
    best = logits.max(axis=1, keepdims=True)
    if not np.isfinite(best).all():
        raise FloatingPointError("The policy's logits are not finite. If it is training, lower the learning rate.")
    actions = np.arange(logits.shape[1])
    sampled = np.exp((logits - best) / behaviour.temperature, dtype=np.float64)
    weights = actions == logits.argmax(axis=1)[:, None] if behaviour.greedy else sampled
    own = weights / weights.sum(axis=1, keepdims=True)
    return behaviour.teacher_share * (actions == labels[:, None]) + (1 - behaviour.teacher_share) * own


def draw_by_chance(chances: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """A column for each row of `chances`, from that row's number in [0, 1)."""
    cumulative = chances.cumsum(axis=1)
    return (cumulative <= uniform[:, None] * cumulative[:, -1:]).sum(axis=1)
