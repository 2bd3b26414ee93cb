"""GELA indoors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.moments import NO_VIEW, Moment, MomentOutputs, teacher_actions_at
from gela_agent.backbone.network import Encoded, Network, States, critic, initialise
from gela_agent.backbone.policy import Backbone
from gela_agent.backbone.tokens import Tokens, spans, table, take
from gela_agent.grounding.pointer import Pointer, PointerState, Pointing, Steering, pointer_for
from gela_agent.interface import Interface
from gela_agent.policies.hamt.embeddings import HistoryEmbedding, ObservationEmbedding
from gela_agent.policies.hamt.episodes import LeftRightMirror, Prefixes
from gela_agent.policies.hamt.observations import OTHER_VIEW, Observations, TokenLayout, ViewFeatures, as_moves
from gela_agent.policy import Decisions, with_first_memories
from gela_core import InputError
from gela_envs import Trajectory, World
from gela_envs.contracts.world import STOP, Arrays
from gela_envs.indoor.data.views import VIEWS


class _WalkMemory(NamedTuple):
    text: Tensor  # (tokens, ·)
    history: Tensor  # (decisions before the last one, hidden)
    last_seen: Arrays | None = None  # its history token waits for the next observation, which tells the action taken
    pointer: PointerState = PointerState()


class WalkStates(NamedTuple):
    """Some states in a row from each of several episodes."""

    text: Tokens  # for each episode
    per_episode: np.ndarray  # how many states it has
    pointers: Sequence[PointerState]  # and its pointer before them
    observed: Observations
    history: Tensor  # a state's history tokens are `history[first : first + steps]`
    first: np.ndarray
    steps: np.ndarray


class ObservationTokens(NamedTuple):
    values: Tensor  # (tokens, hidden); within a state, those that are scored come first
    states: np.ndarray  # (tokens,)
    scored: np.ndarray  # (states,) how many of its tokens are scored


class GelaPolicy(Backbone):
    """GELA indoors: a transformer over the instruction, the past panoramas and the current one."""

    network: Network
    pointer: Pointer | None

    def __init__(self, interface: Interface, config: GelaConfig) -> None:
        super().__init__(interface, config, Network(config, interface), pointer_for(config))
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

    def forward(
        self, walks: WalkStates, observation: ObservationTokens, at_ends: bool = False
    ) -> tuple[Encoded, Pointing | None]:
        """With `at_ends`, only each episode's last state is encoded, and every one of its tokens."""
        vision = self._sequences(walks, observation)
        pointing = None
        if self.pointer and len(observation.states):  # a history alone has no state to point in
            # The pointer goes by STOP's token, which stands for the place, and by that of the move which led there.
            starts, lengths = vision.packing.starts, vision.packing.lengths
            stops = take(vision.values, starts + 1)
            arrivals = take(vision.values, starts + (lengths - 1) * (walks.steps > 0))
            pointing = self.pointer(walks.text, stops + arrivals, walks.per_episode, walks.pointers)
            vision = self.steering(vision, pointing)
        states = States(vision, observation.scored, walks.per_episode)
        if at_ends:
            ends = walks.per_episode.cumsum() - 1
            states = States(vision.only(ends), observation.scored[ends], np.ones_like(ends))
        return self.network(walks.text, states, every_token=at_ends), pointing

    def attach(self, world: World) -> None:
        require_panoramas(world)
        super().attach(world)
        self._require("history_steps", world.options.max_steps)

    def step(self, observation: Arrays, memories: Sequence[Any]) -> tuple[Decisions, Sequence[Any]]:
        memories = with_first_memories(observation, memories, self._begin)
        histories = self._histories(memories, observation["previous_action"])
        steps = np.array([len(history) for history in histories])
        walks = WalkStates(
            text=Tokens.of([memory.text for memory in memories]),
            per_episode=np.ones_like(steps),
            pointers=[memory.pointer for memory in memories],
            observed=Observations(observation, self._view_features, np.ones_like(steps)),
            history=torch.cat(histories),
            first=steps.cumsum() - steps,
            steps=steps,
        )
        decisions, pointers = self._decide(walks)
        seen = [{name: rows[row] for name, rows in observation.items()} for row in range(len(memories))]
        return decisions, [
            _WalkMemory(memory.text, histories[row], seen[row], pointers[row]) for row, memory in enumerate(memories)
        ]

    def replay(self, trajectories: Sequence[Trajectory]) -> Decisions:
        states = np.array([trajectory.states for trajectory in trajectories])
        instructions, observed = self._mirror(trajectories, self._view_features, self.training)
        text = self.network.read(instructions)
        steps = spans(0, states)
        left = np.flatnonzero(steps > 0) - 1  # the states that another follows
        history = self.history(observed, left, observed.observation["previous_action"][left + 1], steps[left])
        first = ((states - 1).cumsum() - (states - 1)).repeat(states)
        walks = WalkStates(text, states, [PointerState()] * len(states), observed, history, first, steps)
        return self._decide(walks)[0]

    def word_in_hand(self, memory: Any) -> int | None:
        return memory.pointer.word

    def tokens(self, trajectory: Trajectory) -> int:
        states, config = trajectory.states, self.config
        seen = int(trajectory.observations["action_mask"].sum()) if config.candidates_only else states * (VIEWS + 1)
        text = len(trajectory.instruction) * (states if config.text_sees_vision else 1)
        return text + seen + states * (states + 1) // 2

    def moment_tokens(self, moment: Moment) -> int:
        history = moment.past * (1 + VIEWS * self.config.panorama_layers // (self.config.cross_layers + 1))
        return len(moment.instruction) + history + (moment.step is not None) * (VIEWS + 1)

    def set_pretraining(self, feature_dropout: float | None) -> None:
        super().set_pretraining(feature_dropout)
        self.history.requires_grad_(feature_dropout is not None or not self.config.freeze_history)
        self.history.panorama.dropout = self.config.dropout if feature_dropout is None else 0.0

    @property
    def _view_features(self) -> ViewFeatures:
        return ViewFeatures(self.features, self.device, self.object_table)

    def _begin(self, instructions: Sequence[np.ndarray]) -> list[_WalkMemory]:
        texts = self.network.read(instructions).sequences()
        return [_WalkMemory(text, history=text.new_empty(0, self.config.hidden)) for text in texts]

    def _histories(self, memories: Sequence[Any], previous_actions: np.ndarray) -> list[Tensor]:
        """Returns each episode's history, with a token added for the action that it has just taken."""
        histories = [memory.history for memory in memories]
        moved = [row for row, memory in enumerate(memories) if memory.last_seen is not None]
        if moved:
            seen = [memories[row].last_seen for row in moved]
            before = {name: np.array([each[name] for each in seen]) for name in seen[0]}
            observed = Observations(before, self._view_features, np.ones(len(moved)))
            steps = np.array([len(histories[row]) for row in moved])
            latest = self.history(observed, np.arange(len(moved)), previous_actions[moved], steps)
            for row, token in zip(moved, latest.split(1), strict=True):
                histories[row] = torch.cat([histories[row], token])
        return histories

    def _decide(self, walks: WalkStates) -> tuple[Decisions, Sequence[PointerState]]:
        encoded, pointing = self(walks, self._observe(walks))
        decisions = self._score(encoded, walks.observed)
        decisions = decisions._replace(values=self.critic(encoded.summary)[:, 0])
        if pointing is None:
            return decisions, walks.pointers
        outputs = {**(decisions.outputs or {}), **self._pointer_output(pointing.belief)}
        return decisions._replace(outputs=outputs), pointing.after

    def _observe(self, walks: WalkStates) -> ObservationTokens:
        """Returns the tokens that it acts on, of which one is scored for each action that is allowed."""
        scored = walks.observed.observation["action_mask"].sum(axis=1, dtype=np.int64)
        return self._embed(walks, walks.observed.layout(self.config.candidates_only), scored)

    def _embed(self, walks: WalkStates, layout: TokenLayout, scored: np.ndarray) -> ObservationTokens:
        values = self.observation(walks.observed, layout, walks.steps, self.network.token_types.weight[1])
        return ObservationTokens(values, layout.states, scored)

    def _score(self, encoded: Encoded, observed: Observations) -> Decisions:
        mask = observed.observation["action_mask"]
        logits = table(self.network.action_head(encoded.actions)[:, 0], np.nonzero(mask), mask.shape)
        return Decisions(logits, barred=self._barred(observed))

    def _barred(self, observed: Observations) -> Tensor | None:
        return None if self.config.backtrack else self.tensor(observed.observation["candidate_visited"] == 1)

    def _sequences(self, walks: WalkStates, observation: ObservationTokens) -> Tokens:
        """Attention ignores order, so each state's sequence is: class token, observation, history."""
        pool = torch.cat([self.history.class_token(), observation.values, walks.history])
        states = np.arange(len(walks.steps))
        observation_rows = 1 + np.arange(len(observation.states))
        history_rows = 1 + len(observation.states) + spans(walks.first, walks.steps)
        rows = np.concatenate([np.zeros_like(states), observation_rows, history_rows])
        owners = np.concatenate([states, observation.states, states.repeat(walks.steps)])
        return Tokens.gather(pool, rows[np.argsort(owners, kind="stable")], np.bincount(owners))

    def _outputs_at(self, moments: Sequence[Moment], every_view: bool, attention: bool) -> MomentOutputs:
        walks = self._walks_to(moments)
        whole_history = moments[0].step is None
        if whole_history:
            observation = ObservationTokens(walks.history[:0], walks.steps[:0], scored=np.zeros_like(walks.steps))
        elif every_view:
            observation = self._embed(walks, walks.observed.every_view(), scored=np.full_like(walks.steps, 1 + VIEWS))
        else:
            observation = self._observe(walks)
        encoded, _ = self(walks, observation, at_ends=True)
        outputs = self.network.moment_outputs(encoded, self.interface.proxy is not None, attention)
        if whole_history:
            return outputs

        now = walks.observed.only(walks.per_episode.cumsum() - 1)
        moves = as_moves(teacher_actions_at(moments), now.observation)
        token_views = np.full(outputs.vision.shape[:2], NO_VIEW)
        if every_view:  # as in HAMT's pre-training, the choices are STOP and the views, and STOP is also view 36
            token_views[:, 1 : 2 + VIEWS] = [VIEWS, *range(VIEWS)]
            leads_nowhere = self.tensor(now.every_view().kinds == OTHER_VIEW)
            scores = self.network.action_head(encoded.actions)[:, 0]
            logits = scores.masked_fill(leads_nowhere, -torch.inf).view(len(moves), -1)
            choices = np.where(moves == STOP, STOP, 1 + now.observation["candidate_view"][np.arange(len(moves)), moves])
            return outputs._replace(token_views=token_views, logits=[logits], teacher_choices=choices)
        objects = now.observation["action_mask"].sum(axis=1) - now.move_mask.sum(axis=1)
        now.layout(self.config.candidates_only).mark_views(token_views[:, 1:], objects)
        logits = _move_logits(self._score(encoded, now).logits, now.move_mask.shape[1])
        return outputs._replace(token_views=token_views, logits=[logits], teacher_choices=moves)

    def _walks_to(self, moments: Sequence[Moment]) -> WalkStates:
        """Returns each moment's state. A pointer has to go through the earlier ones too."""
        prefixes = Prefixes(moments, self._view_features)
        past = np.array([moment.past for moment in moments])
        # Moments that share a history, in whatever order, share its content: each panorama is summarised once.
        keys = [(id(each.trajectory), each.step, each.no_images, each.no_angles) for each in moments]
        twins = [keys.index(key) for key in keys]
        distinct, copies = np.unique(spans(prefixes.firsts[twins], past), return_inverse=True)
        actions = as_moves(prefixes.actions[distinct], prefixes.observed.observation)
        content = take(self.history.content(prefixes.observed, distinct, actions), copies)
        history = self.history.placed(content, prefixes.claimed_steps[spans(prefixes.firsts, past)])

        counts = prefixes.lengths if self.pointer and moments[0].step is not None else np.ones_like(past)
        instructions = {id(each.instruction): each.instruction for each in moments}
        texts = np.array([list(instructions).index(id(each.instruction)) for each in moments])
        return WalkStates(
            text=self.network.read(list(instructions.values())).only(texts),
            per_episode=counts,
            pointers=[PointerState()] * len(moments),
            observed=prefixes.observed.only(spans(prefixes.lasts + 1 - counts, counts)),
            history=history,
            first=(past.cumsum() - past).repeat(counts),
            steps=spans(past + 1 - counts, counts),
        )


def _move_logits(logits: Tensor, moves: int) -> Tensor:
    """Naming an object is a way to stop, so the objects' chances are added to STOP's."""
    stops = torch.cat([logits[:, :1], logits[:, moves:]], dim=1).logsumexp(dim=1, keepdim=True)
    return torch.cat([stops, logits[:, 1:moves]], dim=1)


def require_panoramas(world: World) -> None:
    if "candidate_view" not in world.observation_space.spaces:
        raise InputError("GELA reads panoramas or a drone's frames, and this world has neither. Give --policy.")
