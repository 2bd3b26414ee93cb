"""The map policy. Acting step by step and replaying whole episodes go through the same `_decide`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import Head
from gela_agent.backbone.moments import Fused, Inputs, Moment
from gela_agent.backbone.network import critic, initialise
from gela_agent.backbone.pointer import PointerState, Steering
from gela_agent.backbone.policy import Backbone
from gela_agent.backbone.tokens import Packing, Tokens, spans, table
from gela_agent.devices import computing_in
from gela_agent.interface import Interface
from gela_agent.policies.hamt.mirror import LeftRightMirror
from gela_agent.policies.hamt.objects import surest
from gela_agent.policies.hamt.observations import Observations
from gela_agent.policies.hamt.view_features import ViewFeatures
from gela_agent.policies.map.alignment import route_evidence, sights_along
from gela_agent.policies.map.charts import Chart, trail_of
from gela_agent.policies.map.ending import ending_in_time, ending_where_likeliest, with_objects
from gela_agent.policies.map.fusion import Choices, duet_local_scores, route_scores
from gela_agent.policies.map.grounding import AlignmentCues
from gela_agent.policies.map.matching import WordViewMatching
from gela_agent.policies.map.memory import EarlierNotes, MapMemory, Notes
from gela_agent.policies.map.moments import Approaches, view_leads
from gela_agent.policies.map.network import MapNetwork, Text, WordBranches
from gela_agent.policies.map.panoramas import Match, PanoramaEncoder, Panoramas, offered_objects
from gela_agent.policies.map.sequences import MapEmbedding, NodePositions, arrived_by
from gela_agent.policy import Decisions, joined_observations
from gela_core import InputError
from gela_envs import Trajectory, World
from gela_envs.contracts.world import STOP, Arrays
from gela_envs.indoor.data.views import VIEWS

_KEPT_PANORAMAS = 3


class MapPolicy(Backbone):
    """DUET's network, which chooses among all the nodes of the map that it has built so far.

    Its outputs "global" and "local" are each branch's part of the logits, before any objects divide STOP's.
    """

    keeps_map = True
    network: MapNetwork

    def __init__(self, interface: Interface, config: GelaConfig) -> None:
        if not interface.map_nodes:
            raise InputError("The map policy needs an indoor world with the wrapper map-moves. Add it.")
        super().__init__(interface, config, MapNetwork(config, interface))
        self.panorama, self.embedding = PanoramaEncoder(config, interface), MapEmbedding(config)
        if interface.objects:
            self.objects = Head(config, 1, dropout=False)
        if interface.proxy:
            self.word_branches = WordBranches(config, self.network)
        if config.pointer:
            self.steering = Steering(config.hidden)
        self.matching = WordViewMatching(config.hidden) if interface.features_are_words else None
        initialise(self, config)
        if config.extra_cues:  # as loud as the normalised projections that they are added to
            for loud in (self.embedding.depths, self.panorama.kinds):
                torch.nn.init.normal_(loud.weight)
        self.critic = critic(config) if config.critic_hidden else None
        self._mirror = LeftRightMirror(interface, config.mirror_rate)
        if config.alignment_rank and not interface.feature_width:
            raise InputError("With no features there is nothing to align words with. Pass --model.alignment-rank 0.")
        self.grounding = AlignmentCues(config, interface, self._vectors) if config.alignment_rank else None

    def attach(self, world: World) -> None:
        super().attach(world)
        self._require("history_steps", world.options.max_steps + 2)

    def step(self, observation: Arrays, memories: Sequence[Any]) -> tuple[Decisions, Sequence[Any]]:
        before, ones = self._recall(observation, memories), np.ones(len(memories), np.int64)
        packing = Packing(np.array([len(each.text[0]) for each in before]), self.device)
        parts = [Tokens(torch.cat(rows), packing) for rows in zip(*(each.text for each in before), strict=True)]
        observed = Observations(observation, self._view_features, ones)
        panoramas, kept = None, [each.panoramas for each in before]
        if self.panorama.blocks and "panorama_row" in observation and not (self.training or self.matching):
            panoramas, kept = self._look_once(observed, before)
        decisions, notes, places = self._decide(self.network.text_of(parts), observed, before, ones, panoramas)
        after = zip(before, notes.by_state(observed.move_mask.sum(axis=1)), places, kept, strict=True)
        return decisions, [MapMemory(old.text, (*old.notes, own), place, latest) for old, own, place, latest in after]

    def replay(self, trajectories: Sequence[Trajectory]) -> Decisions:
        instructions, handedness = self._mirror(trajectories, self.training)
        observed = Observations(joined_observations(trajectories), self._view_features, handedness)
        states = np.array([each.states for each in trajectories])
        return self._decide(self._read(instructions), observed, [MapMemory()] * len(states), states)[0]

    def explain(self, walks: Sequence[Trajectory], pace: float, spread: float) -> Tensor:
        """The `route_evidence` for their instructions. Each has as many observations as actions."""
        assert self.grounding is not None
        seen, actions = joined_observations(walks), np.concatenate([each.actions for each in walks])
        observed, sights = Observations(seen, self._view_features, np.ones(len(actions))), sights_along(seen, actions)
        return route_evidence(self.grounding.alignment(observed, *sights, self._vectors), walks, *sights, pace, spread)

    def word_in_hand(self, memory: Any) -> int | None:
        return memory.place.word if self.config.pointer else None

    def tokens(self, trajectory: Trajectory) -> int:
        views = 0 if self.config.candidates_only else VIEWS * trajectory.states
        return len(trajectory.instruction) + 2 * int(trajectory.observations["action_mask"].sum()) + views

    def moment_tokens(self, moment: Moment) -> int:
        return 2 * len(moment.instruction) + VIEWS + (moment.past + 1) * (10 if self.config.candidates_only else VIEWS)

    def fuse(self, moments: Sequence[Moment], panoramic: bool = True, attention: bool = False) -> tuple[Inputs, Fused]:
        """A moment with a step has the local branch's outputs, always for 36 views; else those of the global one."""
        network, walks, ones = self.network, Approaches(moments, self._view_features), np.ones(len(moments), np.int64)
        with computing_in(self.precision, self.device):
            text, now = self._read([each.instruction for each in moments]), walks.observed.only(walks.lasts)
            sights = self._look(text, walks.observed, walks.states).sights
            chart = Chart.of(trail_of(walks.observed.observation), walks.states, ones)
            where = NodePositions.of(chart, now, self.config.extra_cues)
            nodes = self.embedding.on_map(walks.as_claimed(chart), where, sights)
            panorama = self.panorama.every_view(now, network.token_types.weight[1], self._match(text, ones))
            views = self.embedding.in_view(chart, where, sights, panorama, view_leads(chart, now))
            if moments[0].step is None:
                bias = network.attention_bias(chart.between)
                vision = network.on_map(nodes, text.on_map, ones, walks.history(chart), bias)
            else:
                vision = network.in_view(views, text.in_view, ones, spans(views.packing.starts, (1 + VIEWS) * ones))
            words, read = text.words.values, text.words
            if self.interface.proxy:
                words, read = self.word_branches(network, text.words, nodes, views)
            across = network.in_view.layers[-1].across
            shares = (across.shares(read, views), across.shares(views, text.words)) if attention else None
        said, seen = text.words.packing.pad(words).float(), vision.packing.pad(vision.values).float()
        inputs = Inputs(text.words, views, 0 * ones, slice(1, 1 + VIEWS), ones[:0], ones[:0])
        return inputs, Fused(said, text.words.packing.present, seen, shares)

    def next_action(self, moments: Sequence[Moment]) -> tuple[Sequence[Tensor], np.ndarray]:
        """Where DUET weighs its branches, each is trained on its own too. Naming an object and returning are STOP."""
        walks = Approaches(moments, self._view_features)
        with computing_in(self.precision, self.device):
            text = self._read([each.instruction for each in moments])
            outputs = self._decide(text, walks.observed, [MapMemory()] * len(moments), walks.states)[0].outputs or {}
        parts = [outputs[name][self.tensor(walks.lasts)] for name in ("global", "local")]
        now = walks.observed.only(walks.lasts)
        taught = np.array([each.trajectory.teacher_actions[each.past] for each in moments])
        near, far = now.observation["candidate_visited"] == 0, now.observation["node_step"] == 0
        onward = np.hstack([near, np.zeros_like(offered_objects(now)), far])[np.arange(len(taught)), taught]
        each_alone = parts if self.config.fusion in ("dynamic", "avg") else []
        return [parts[0] + parts[1], *each_alone], np.where(onward, taught, STOP)

    @property
    def _view_features(self) -> ViewFeatures:
        return ViewFeatures(self.features, self.device)

    @property
    def _vectors(self) -> Tensor:
        if (known := self.network.text.vectors) is None:
            raise InputError("An alignment needs --model.word-vectors. Give them, or pass --model.alignment-rank 0.")
        return known.table

    def _read(self, instructions: Sequence[np.ndarray]) -> Text:
        return self.network.prepare(instructions, self.matching is not None)

    def _recall(self, observation: Arrays, memories: Sequence[MapMemory | None]) -> list[MapMemory]:
        begun = {}
        if fresh := [row for row, memory in enumerate(memories) if memory is None]:
            text = self._read([ids[ids != 0] for ids in observation["instruction"][fresh]])
            rows = (each.sequences() for each in text.parts)
            begun = dict(zip(fresh, zip(*rows, strict=True), strict=True))
        return [memory or MapMemory(begun[row]) for row, memory in enumerate(memories)]

    def _match(self, text: Text, per_episode: np.ndarray) -> Match | None:
        owners, matching = np.arange(len(per_episode)).repeat(per_episode), self.matching
        if matching is None:
            return None
        return lambda images, states: matching(images, owners[states], text.vectors, text.words)

    def _look(self, text: Text, observed: Observations, per_episode: np.ndarray) -> Panoramas:
        token_type = self.network.token_types.weight[1]
        return self.panorama(observed, self.object_table, token_type, self._match(text, per_episode))

    def _look_once(self, observed: Observations, before: Sequence[MapMemory]) -> tuple[Panoramas, list[Any]]:
        """Also returns what each episode is to keep of its panoramas."""
        known = dict(pair for memory in before for pair in memory.panoramas)
        panoramas, keys = self.panorama.shared(observed, self.object_table, self.network.token_types.weight[1], known)
        latest = zip(before, keys, strict=True)
        return panoramas, [(*memory.panoramas, (key, known[key]))[-_KEPT_PANORAMAS:] for memory, key in latest]

    def _decide(
        self,
        text: Text,
        observed: Observations,
        before: Sequence[MapMemory],
        per_episode: np.ndarray,
        panoramas: Panoramas | None = None,
    ) -> tuple[Decisions, Notes, Sequence[PointerState]]:
        """Each episode has so many new states, which follow those that it has notes of."""
        config, network, seen = self.config, self.network, observed.observation
        panoramas, trail = panoramas or self._look(text, observed, per_episode), trail_of(seen)
        if grounding := self.grounding:
            found = grounding.find(text, observed, per_episode, self._vectors)
            panoramas, passed = grounding.shown(found, panoramas), grounding.passed(found, panoramas.moves)
        past, own_sights = EarlierNotes(before, per_episode, panoramas.moves), panoramas.sights
        chart, sights = Chart.of(past.trail(trail), past.states, per_episode), past.sights(own_sights)
        choices = Choices.of(chart, seen, config.learned_return)
        where = NodePositions.of(chart, observed, config.extra_cues)
        nodes = self.embedding.on_map(chart, where, sights)
        views = self.embedding.in_view(chart, where, sights, panoramas.tokens, panoramas.leading_to(choices.leads))
        if grounding:
            views = grounding.left(found, views, chart, past.passed(passed))
        outputs, places = {}, [memory.place for memory in before]
        if network.pointer:
            pointing = network.pointer(text.words, self._firsts(views) + arrived_by(chart, sights), per_episode, places)
            nodes, views = self.steering(nodes, pointing), self.steering(views, pointing)
            outputs, places = self._pointer_output(pointing.belief), pointing.places

        opened = np.flatnonzero(choices.open)
        nodes = network.on_map(nodes, text.on_map, per_episode, opened, network.attention_bias(chart.between))
        scored = spans(views.packing.starts, panoramas.moves + panoramas.objects)
        views = network.in_view(views, text.in_view, per_episode, scored)
        stops = self._firsts(nodes), self._firsts(views)
        scores = network.in_view.scores(views.leading(panoramas.moves).values)
        if config.fusion == "routes":
            local = route_scores(chart, choices, scores, past.scores(scores))
        else:
            local = duet_local_scores(chart, choices, scores)
        cells = chart.owners[opened], choices.actions[opened]
        parts = network.on_map.scores(nodes.values), local[self.tensor(opened)]
        for name, part, share in zip(("global", "local"), parts, network.shares(stops), strict=True):
            outputs[name] = table(part * share[self.tensor(cells[0])], cells, seen["action_mask"].shape)

        logits, named = outputs["global"] + outputs["local"], self._object_logits(views, panoramas, observed)
        endings = torch.cat([logits.softmax(dim=1)[:, :1], named], dim=1).detach()
        every_ending = past.endings(endings)
        acting = logits if config.learned_return else ending_where_likeliest(logits, chart, choices, every_ending[:, 0])
        acting = ending_in_time(acting, chart, choices, seen["steps_left"])
        if named.shape[1]:  # after a return, it names the object that it liked best on its first visit
            moves, outputs["object"] = observed.move_mask.shape[1], named
            logits = with_objects(logits, functional.pad(named, (1, 0)).log_softmax(dim=1), moves)
            acting = with_objects(acting, surest(every_ending[self.tensor(chart.visit[chart.here]), 1:]), moves)
        values = self.critic(stops[0] * stops[1])[:, 0] if self.critic else None
        return (
            Decisions(logits, values, outputs=outputs, acting=acting),
            Notes(trail, own_sights, scores, endings, passed if grounding else own_sights[:, :0]),
            places,
        )

    def _firsts(self, tokens: Tokens) -> Tensor:
        return tokens.values.index_select(0, self.tensor(tokens.packing.starts))

    def _object_logits(self, views: Tokens, panoramas: Panoramas, observed: Observations) -> Tensor:
        if not (offered := offered_objects(observed)).shape[1]:
            return torch.empty(offered.shape, device=self.device)
        rows = self.tensor(spans(views.packing.starts + panoramas.moves, panoramas.objects))
        return table(self.objects(views.values.index_select(0, rows))[:, 0].float(), np.nonzero(offered), offered.shape)
