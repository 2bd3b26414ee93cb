"""GELA in the air: the indoor backbone, over patches, eight action tokens and a bounded history."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.moments import NO_VIEW, CrossAttention, Moment, MomentOutputs, teacher_actions_at
from gela_agent.backbone.network import Encoded, Network, States, critic, initialise
from gela_agent.backbone.policy import Backbone
from gela_agent.backbone.tokens import Tokens, take
from gela_agent.devices import on_device
from gela_agent.encoders.frame_encoder import CELLS
from gela_agent.grounding.landmark_search import LandmarkSearch, SearchOutputs, SearchState
from gela_agent.grounding.pointer import Pointer, pointer_for
from gela_agent.grounding.sign_reading import SeenSigns
from gela_agent.interface import Interface
from gela_agent.noise import generator, seeded
from gela_agent.policies.drone.state import PATCHES, FlightEmbedding, Log, advance
from gela_agent.policies.patches import FramePatches
from gela_agent.policy import Decisions, joined_observations, with_first_memories
from gela_envs import Trajectory
from gela_envs.aerial.actions import ACTIONS
from gela_envs.contracts.world import Arrays


class FlightMemory(NamedTuple):
    ids: np.ndarray  # the instruction's
    text: Tensor
    log: Log
    search: Any = SearchState()


class FlightStates(NamedTuple):
    """Some states in a row from each of several flights. The export gives tensors in place of arrays."""

    text: Tokens  # for each flight
    per_episode: np.ndarray  # how many states it has
    searches: Sequence[Any]  # and its search before them
    patches: Tensor  # (states, 16, width)
    previous_actions: Any  # (states,)
    odometry: Any  # (states, 4)
    history: Any  # (states, tokens, width)
    signs: SeenSigns | None = None


class FlightPass(NamedTuple):
    logits: Tensor
    encoded: Encoded
    search: SearchOutputs | None


class AerialGela(Backbone):
    network: Network
    pointer: Pointer | None

    def __init__(self, interface: Interface, config: GelaConfig) -> None:
        super().__init__(interface, config, Network(config, interface), pointer_for(config))
        self.frames = FramePatches(interface.eyes)
        self.flight = FlightEmbedding(config, self.frames)
        if config.pointer:
            self.search = LandmarkSearch(config.hidden, self.frames.eyes, interface.signs)
        initialise(self, config)
        self.critic = critic(config)
        self._spans = np.array(config.pooled_steps, np.int64)

    def forward(self, states: FlightStates, wanted: np.ndarray | None = None) -> FlightPass:
        """If only some states are `wanted`, just those are encoded, and every one of their tokens."""
        text, per_episode, patches, history = states.text, states.per_episode, states.patches, states.history
        context = self._context(states)
        search = None
        if self.pointer:
            search = self.search(self.pointer, text, patches, context, per_episode, states.searches, states.signs)
            context = context + search.cue
        if wanted is not None:
            text = text.only(np.arange(len(per_episode)).repeat(per_episode)[wanted])
            patches, history, context = take(patches, wanted), history[wanted], take(context, wanted)
            per_episode = np.ones_like(wanted)
        tokens = self.flight(patches, history, context)
        actions = np.full(len(patches), ACTIONS)
        encoded = self.network(text, States(tokens, actions, per_episode), every_token=wanted is not None)
        return FlightPass(self.network.action_head(encoded.actions).view(-1, ACTIONS), encoded, search)

    def step(self, observation: Arrays, memories: Sequence[Any]) -> tuple[Decisions, Sequence[Any]]:
        memories = with_first_memories(observation, memories, self._begin)
        return self._decide(memories, observation, np.ones(len(memories), np.int64))

    def replay(self, trajectories: Sequence[Trajectory]) -> Decisions:
        memories = self._begin([trajectory.instruction for trajectory in trajectories])
        states = np.array([trajectory.states for trajectory in trajectories])
        return self._decide(memories, joined_observations(trajectories), states)[0]

    def replay_long(self, trajectory: Trajectory, budget: int) -> Decisions:
        """Replays a stretch of states at a time, and keeps only its answers. The gradient computes the rest again."""

        def decide(memories: list[FlightMemory], rows: slice, seed: int) -> tuple[Decisions, list[FlightMemory]]:
            observation = {name: values[rows] for name, values in trajectory.observations.items()}
            with seeded(seed):  # so that dropout repeats itself
                return self._decide(memories, observation, np.array([len(observation["previous_action"])]))

        size = max(budget * trajectory.states // self.tokens(trajectory), 1)
        memories = self._begin([trajectory.instruction])
        stretches = []
        for first in range(0, trajectory.states, size):
            seed = int(generator().integers(2**62))
            decisions, memories = checkpoint(decide, memories, slice(first, first + size), seed, use_reentrant=False)
            stretches.append(decisions)
        return Decisions.joined(stretches)

    def word_in_hand(self, memory: Any) -> int | None:
        return memory.search.pointer.word if self.pointer else None

    def tokens(self, trajectory: Trajectory) -> int:
        text = len(trajectory.instruction) * (trajectory.states if self.config.text_sees_vision else 1)
        return text + trajectory.states * self.flight.tokens

    def moment_tokens(self, moment: Moment) -> int:
        return len(moment.instruction) + self.flight.tokens + moment.past * CELLS

    def _begin(self, instructions: Sequence[np.ndarray]) -> list[FlightMemory]:
        log = Log.empty(self.flight.history_tokens, self.frames.mean_width)
        texts = self.network.read(instructions).sequences()
        return [FlightMemory(ids, text, log) for ids, text in zip(instructions, texts, strict=True)]

    def _context(self, states: FlightStates) -> Tensor:
        """Returns (states, hidden), which every token of a state is told."""
        device = states.patches.device
        return self.flight.motion(on_device(states.previous_actions, device), on_device(states.odometry, device))

    def _states(
        self, memories: Sequence[FlightMemory], observation: Arrays, per_episode: np.ndarray
    ) -> tuple[FlightStates, list[Log]]:
        """Each flight goes on from its memory through `per_episode` states. Also returns its log after them."""
        seen = self.frames.eyes.see(observation, str(self.device))
        actions = seen["previous_action"].astype(np.int64)
        frame_means = self.frames.means(seen)
        odometry, history, logs = [], [], []
        for memory, end, count in zip(memories, per_episode.cumsum().tolist(), per_episode.tolist(), strict=True):
            rows = slice(end - count, end)
            own_odometry, own_history, log = advance(memory.log, actions[rows], frame_means[rows], self._spans)
            odometry.append(own_odometry)
            history.append(own_history)
            logs.append(log)
        signs = None
        if self.pointer and self.interface.signs:  # only a pointer reads them
            signs = SeenSigns.of(seen, [each.ids for each in memories], per_episode)
        states = FlightStates(
            text=Tokens.of([memory.text for memory in memories]),
            per_episode=per_episode,
            searches=[memory.search for memory in memories],
            patches=torch.cat(self.frames(seen, self.device), dim=2),
            previous_actions=actions,
            odometry=np.concatenate(odometry),
            history=np.concatenate(history),
            signs=signs,
        )
        return states, logs

    def _decide(
        self, memories: Sequence[FlightMemory], observation: Arrays, per_episode: np.ndarray
    ) -> tuple[Decisions, list[FlightMemory]]:
        states, logs = self._states(memories, observation, per_episode)
        passed = self(states)
        searches = passed.search.after if passed.search else states.searches
        after = [memory._replace(log=logs[row], search=searches[row]) for row, memory in enumerate(memories)]
        return self._decisions(states, passed), after

    def _decisions(self, states: FlightStates, passed: FlightPass) -> Decisions:
        outputs = None
        if search := passed.search:
            outputs = self._pointer_output(search.belief) | {"sights": search.columns, "corner": search.corner}
        return Decisions(passed.logits, self.critic(passed.encoded.summary)[:, 0], outputs=outputs)

    def _states_to(self, moments: Sequence[Moment]) -> tuple[FlightStates, np.ndarray]:
        """Returns each flight once, as far as its latest moment; and which of those states each moment is."""
        keys = [(id(each.trajectory), id(each.instruction)) for each in moments]
        latest: dict[tuple[int, int], Moment] = {}
        for key, moment in zip(keys, moments, strict=True):
            if moment.past >= latest.get(key, moment).past:
                latest[key] = moment
        counts = np.array([each.past + 1 for each in latest.values()])
        observation = {
            name: np.concatenate([each.trajectory.observations[name][: each.past + 1] for each in latest.values()])
            for name in moments[0].trajectory.observations
        }
        states, _ = self._states(self._begin([each.instruction for each in latest.values()]), observation, counts)
        firsts = dict(zip(latest, counts.cumsum() - counts, strict=True))
        return states, np.array([firsts[key] + moment.past for key, moment in zip(keys, moments, strict=True)])

    def _outputs_at(self, moments: Sequence[Moment], every_view: bool, attention: bool) -> MomentOutputs:
        """A moment in the air always has a step, and hides nothing."""
        states, wanted = self._states_to(moments)
        logits, encoded, search = self(states, wanted)
        outputs = self.network.moment_outputs(encoded, self.interface.proxy is not None, attention)
        patch_tokens = PATCHES
        if search and not self.flight.has_patch_tokens:  # it sees the patches only by matching its pointer's words
            patch_tokens = slice(1, 1 + CELLS)
            vision = torch.cat([outputs.vision[:, :1], self.search.patch_cues(take(search.keys, wanted))], dim=1)
            belief = take(search.belief, wanted)
            matches = functional.pad(take(search.matches, wanted).mean(dim=1), (1, 0))
            to_words = belief[:, None].expand(-1, 1 + CELLS, -1)
            to_tokens = matches[:, None].expand(-1, belief.shape[1], -1)
            outputs = outputs._replace(vision=vision, attention=CrossAttention(to_words, to_tokens, followed=belief))
        token_views = np.full(outputs.vision.shape[:2], NO_VIEW)
        token_views[:, patch_tokens] = np.arange(CELLS)
        return outputs._replace(token_views=token_views, logits=[logits], teacher_choices=teacher_actions_at(moments))
