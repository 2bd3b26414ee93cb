"""GELA indoors. Acting step by step and replaying whole episodes go through the same `_decide`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.moments import Inputs, Moment
from gela_agent.backbone.network import Scorer, States, critic, initialise
from gela_agent.backbone.pointer import PointerState, Steering
from gela_agent.backbone.policy import GelaBackbone
from gela_agent.backbone.tokens import Packing, Tokens, spans, table
from gela_agent.interface import Interface
from gela_agent.policies.hamt.embeddings import HistoryEmbedding, ObservationEmbedding
from gela_agent.policies.hamt.histories import Histories
from gela_agent.policies.hamt.mirror import LeftRightMirror
from gela_agent.policies.hamt.observations import OTHER_VIEW, Observations, as_moves
from gela_agent.policies.hamt.view_features import ViewFeatures
from gela_agent.policy import Decisions, joined_observations
from gela_core import InputError
from gela_envs import Trajectory, World
from gela_envs.contracts.world import STOP, Arrays
from gela_envs.indoor.data.views import VIEWS


class _WalkMemory(NamedTuple):
    text: Tensor  # (tokens, ·)
    history: Tensor  # (decisions before the last one, hidden)
    last_seen: Arrays  # its history token waits for the next observation, which tells the action taken
    place: PointerState


class HistoryTokens(NamedTuple):
    """For each state, the history tokens `values[first : first + steps]`."""

    values: Tensor
    first: np.ndarray
    steps: np.ndarray
    places: Sequence[PointerState] = ()  # for each episode, the pointer's before these states


class ScoredStates(NamedTuple):
    scores: Tensor  # for each action token
    values: Tensor
    outputs: dict[str, Tensor]
    places: Sequence[PointerState]  # after these states


class GelaPolicy(GelaBackbone):
    """GELA indoors: a transformer over the instruction, the past panoramas and the current one."""

    def __init__(self, interface: Interface, config: GelaConfig) -> None:
        super().__init__(interface, config)
        self.observation = ObservationEmbedding(config, interface.feature_width)
        self.history = HistoryEmbedding(config, interface.feature_width)
        if config.pointer:
            self.steering = Steering(config.hidden)
        initialise(self, config)
        if config.extra_cues:  # as loud as the normalised projections that they are added to
            for loud in (self.observation.steps, self.observation.kinds, self.history.steps):
                torch.nn.init.normal_(loud.weight)
        self.critic = critic(config)  # it keeps PyTorch's initial weights
        self._mirror = LeftRightMirror(interface, config.mirror_rate)

    def attach(self, world: World) -> None:
        require_panoramas(world)
        super().attach(world)
        self._require("history_steps", world.options.max_steps)

    def step(self, observation: Arrays, memories: Sequence[Any]) -> tuple[Decisions, Sequence[Any]]:
        texts, histories = self._recall(observation, memories)
        text = Tokens(torch.cat(texts), Packing(np.array([len(text) for text in texts]), self.device))
        steps, ones = np.array([len(history) for history in histories]), np.ones(len(texts), np.int64)
        before = [memory.place if memory else PointerState() for memory in memories]
        past = HistoryTokens(torch.cat(histories), steps.cumsum() - steps, steps, before)
        decisions, places = self._decide(text, Observations(observation, self._view_features, ones), past, ones)
        return decisions, [
            _WalkMemory(
                texts[row], histories[row], {name: rows[row] for name, rows in observation.items()}, places[row]
            )
            for row in range(len(texts))
        ]

    def replay(self, trajectories: Sequence[Trajectory]) -> Decisions:
        states = np.array([trajectory.states for trajectory in trajectories])
        instructions, handedness = self._mirror(trajectories, self.training)
        text, observation = self.network.read(instructions), joined_observations(trajectories)
        observed = Observations(observation, self._view_features, handedness)
        steps, moves = spans(0, states), states - 1
        left = np.flatnonzero(steps > 0) - 1  # the states that another follows
        history = self.history(observed, left, observation["previous_action"][left + 1], steps[left])
        past = HistoryTokens(history, (moves.cumsum() - moves).repeat(states), steps, [PointerState()] * len(states))
        return self._decide(text, observed, past, states)[0]

    def word_in_hand(self, memory: Any) -> int | None:
        return memory.place.word if self.config.pointer else None

    def tokens(self, trajectory: Trajectory) -> int:
        states, config = trajectory.states, self.config
        seen = int(trajectory.observations["action_mask"].sum()) if config.candidates_only else states * (VIEWS + 1)
        text = len(trajectory.instruction) * (states if config.text_sees_vision else 1)
        return text + seen + states * (states + 1) // 2

    def lay_out(self, moments: Sequence[Moment], panoramic: bool) -> Inputs:
        walks, steps = Histories(moments, self._view_features), np.array([moment.past for moment in moments])
        content = self.history.content(walks.states, walks.left, walks.actions)
        history = self.history.placed(content.index_select(0, self.tensor(walks.history_rows)), walks.claimed_steps)
        text, past, nothing = self._read_once(moments), HistoryTokens(history, steps.cumsum() - steps, steps), steps[:0]
        if moments[0].step is None:
            return Inputs(text, self._sequences(history[:0], nothing, past), 0 * steps, slice(0), nothing, nothing)
        now, taught = walks.observed(), np.array([each.trajectory.teacher_actions[each.past] for each in moments])
        taught = as_moves(taught, now.observation)
        if panoramic:
            layout, shown = now.panoramic_layout(), now.observation["candidate_view"][np.arange(len(taught)), taught]
            allowed, taught = (
                layout.kinds.reshape(len(taught), -1) != OTHER_VIEW,
                np.where(taught == STOP, VIEWS, shown),
            )
        else:
            layout, mask = now.layout(self.config.candidates_only), now.move_mask == 1
            allowed = mask[:, : mask.sum(axis=1).max()]
        seen = self.observation(now, layout, steps, self.network.token_types.weight[1])
        return Inputs(text, self._sequences(seen, layout.states, past), 0 * steps, slice(1, 2 + VIEWS), allowed, taught)

    def moment_tokens(self, moment: Moment) -> int:
        history = moment.past * (1 + VIEWS * self.config.panorama_layers // (self.config.cross_layers + 1))
        return len(moment.instruction) + history + (moment.step is not None) * (VIEWS + 1)

    def set_pretraining(self, feature_dropout: float | None) -> None:
        super().set_pretraining(feature_dropout)
        self.history.requires_grad_(feature_dropout is not None or not self.config.freeze_history)
        self.history.panorama.dropout = self.config.dropout if feature_dropout is None else 0.0

    @property
    def _view_features(self) -> ViewFeatures:
        return ViewFeatures(self.features, self.device)

    def _recall(self, observation: Arrays, memories: Sequence[_WalkMemory | None]) -> tuple[list[Tensor], list[Tensor]]:
        """Each episode's encoded text and its history up to now."""
        recalled: dict[int, tuple[Tensor, Tensor]] = {}
        if fresh := [row for row, memory in enumerate(memories) if memory is None]:
            text = self.network.read([ids[ids != 0] for ids in observation["instruction"][fresh]])
            for row, values in zip(fresh, text.sequences(), strict=True):
                recalled[row] = values, values.new_empty(0, self.config.hidden)
        if going := {row: memory for row, memory in enumerate(memories) if memory is not None}:
            before = {name: np.array([memory.last_seen[name] for memory in going.values()]) for name in observation}
            latest = self.history(
                Observations(before, self._view_features, np.ones(len(going))),
                np.arange(len(going)),
                observation["previous_action"][list(going)],
                np.array([len(memory.history) for memory in going.values()]),
            )
            for (row, memory), token in zip(going.items(), latest.split(1), strict=True):
                recalled[row] = memory.text, torch.cat([memory.history, token])
        rows = range(len(memories))
        return [recalled[row][0] for row in rows], [recalled[row][1] for row in rows]

    def _decide(
        self, text: Tokens, observed: Observations, past: HistoryTokens, per_episode: np.ndarray
    ) -> tuple[Decisions, Sequence[PointerState]]:
        layout, mask = observed.layout(self.config.candidates_only), observed.observation["action_mask"]
        seen = self.observation(observed, layout, past.steps, self.network.token_types.weight[1])
        vision = self._sequences(seen, layout.states, past)
        scores, values, outputs, places = self._score(
            text, States(vision, mask.sum(axis=1, dtype=np.int64), per_episode), past
        )
        logits = table(scores, np.nonzero(mask), mask.shape)
        return Decisions(logits, values, self._barred(observed), outputs=outputs or None), places

    def _score(self, text: Tokens, states: States, past: HistoryTokens, head: Scorer | None = None) -> ScoredStates:
        """The pointer goes by STOP's token, which stands for the place, and by that of the move which led there."""
        outputs, places = {}, past.places
        if self.network.pointer:
            values, packing = states.tokens
            stops, lasts = packing.starts + 1, packing.starts + (packing.lengths - 1) * (past.steps > 0)
            seen = values.index_select(0, self.tensor(stops)) + values.index_select(0, self.tensor(lasts))
            pointing = self.network.pointer(text, seen, states.per_episode, places)
            states = states._replace(tokens=self.steering(states.tokens, pointing))
            outputs, places = self._pointer_output(pointing.belief), pointing.places
        scores, summaries = self.network(text, states, head)
        return ScoredStates(scores, self.critic(summaries)[:, 0], outputs, places)

    def _barred(self, observed: Observations) -> Tensor | None:
        return self.tensor(observed.observation["candidate_visited"] == 1) if not self.config.backtrack else None

    def _sequences(self, seen: Tensor, states: np.ndarray, past: HistoryTokens) -> Tokens:
        """Attention ignores order, so each state's sequence is: class token, observation, history."""
        every = np.arange(len(past.steps))
        owners = np.concatenate([every, states, every.repeat(past.steps)])
        rows = np.concatenate([0 * every, 1 + np.arange(len(seen)), 1 + len(seen) + spans(past.first, past.steps)])
        pool = torch.cat([self.history.class_token(), seen, past.values])
        return Tokens.gather(pool, rows[np.argsort(owners, kind="stable")], np.bincount(owners))


def require_panoramas(world: World) -> None:
    if "candidate_view" not in world.observation_space.spaces:
        raise InputError("GELA reads panoramas or a drone's frames, and this world has neither. Give --policy.")
