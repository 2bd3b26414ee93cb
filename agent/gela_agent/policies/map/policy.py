"""The map policy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import Head
from gela_agent.backbone.moments import NO_VIEW, CrossAttention, Moment, MomentOutputs, teacher_actions_at
from gela_agent.backbone.network import critic, initialise
from gela_agent.backbone.policy import Backbone
from gela_agent.backbone.tokens import Tokens, spans, table, take
from gela_agent.grounding.matching import WordViewMatching
from gela_agent.grounding.pointer import Pointer, Pointing, Steering, pointer_for
from gela_agent.grounding.word_alignment import WHOLE_PLACE, AlignmentCues, route_evidence, views_along
from gela_agent.interface import Interface
from gela_agent.policies.hamt.episodes import LeftRightMirror, Prefixes
from gela_agent.policies.hamt.objects import naming_logits, surest
from gela_agent.policies.hamt.observations import Observations, ViewFeatures
from gela_agent.policies.map.fusion import (
    Choices,
    duet_local_scores,
    ending_in_time,
    ending_where_likeliest,
    route_scores,
)
from gela_agent.policies.map.graph import GraphMap, trail_of
from gela_agent.policies.map.memory import EarlierNotes, MapMemory, Notes
from gela_agent.policies.map.network import BranchOutputs, MapNetwork, Text, WordBranches
from gela_agent.policies.map.panoramas import PanoramaEncoder, Panoramas, offered_images, offered_objects
from gela_agent.policies.map.sequences import MapEmbedding, NodePositions, arrived_by
from gela_agent.policy import Decisions, joined_observations, with_first_memories
from gela_core import InputError
from gela_envs import Trajectory, World
from gela_envs.contracts.world import STOP, Arrays
from gela_envs.indoor.data.views import VIEWS

_KEPT_PANORAMAS = 3


class MapStates(NamedTuple):
    """Some new states in a row from each of several episodes."""

    text: Text  # for each episode
    per_episode: np.ndarray  # how many new states it has
    before: Sequence[MapMemory]  # and what it remembers of those before them
    observed: Observations
    panoramas: Panoramas


class _MapPass(NamedTuple):
    graph: GraphMap
    choices: Choices
    nodes: BranchOutputs
    views: BranchOutputs
    stops: tuple[Tensor, Tensor]  # each branch's output for STOP
    logits: dict[str, Tensor]  # each branch's part of them
    earlier: EarlierNotes
    notes: Notes  # of the new states, as yet without their endings
    pointing: Pointing | None


class MapPolicy(Backbone):
    """DUET's network, which chooses among all the nodes of the map that it has built so far.

    Its outputs "global" and "local" are each branch's part of the logits, before any objects divide STOP's.
    """

    keeps_map = True
    network: MapNetwork
    pointer: Pointer | None

    def __init__(self, interface: Interface, config: GelaConfig) -> None:
        if not interface.map_nodes:
            raise InputError("The map policy needs an indoor world with the wrapper map-moves. Add it.")
        super().__init__(interface, config, MapNetwork(config, interface), pointer_for(config))
        self.panorama = PanoramaEncoder(config, interface)
        self.embedding = MapEmbedding(config)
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
        self.alignment_cues = AlignmentCues(config, interface, self._vectors) if config.alignment_rank else None

    def forward(self, states: MapStates, prefixes: Prefixes | None = None) -> _MapPass:
        """If the states are some moments' `prefixes`, it computes every token, and only the states that those need."""
        text, per_episode, before, observed, panoramas = states
        network, cues = self.network, self.alignment_cues
        earlier = EarlierNotes(before, per_episode, panoramas.moves)
        if cues:
            evidence = cues.evidence(text.words, text.ids, offered_images(observed, per_episode), self._vectors)
            panoramas = panoramas._replace(tokens=cues.with_shown_words(evidence, panoramas.tokens))
        trail, new_moves = trail_of(observed.observation), panoramas.move_tokens
        new_words_seen = cues.along_moves(evidence, panoramas.moves) if cues else new_moves[:, :0]
        moves = earlier.joined("move_tokens", new_moves)
        if prefixes and not (self.pointer or cues or self.config.fusion == "routes"):  # which read earlier states
            observed, panoramas = observed.only(prefixes.lasts), panoramas.only(prefixes.lasts)
            per_episode = np.ones_like(per_episode)

        graph = GraphMap.of(earlier.trail(trail), earlier.states, per_episode)
        choices = Choices.of(graph, observed.observation, self.config.learned_return)
        where = NodePositions.of(graph, observed, self.config.extra_cues)
        nodes = self.embedding.on_map(graph.as_claimed(prefixes.claimed_steps) if prefixes else graph, where, moves)
        views = self.embedding.in_view(graph, where, moves, panoramas.tokens, panoramas.leading_to(choices.leads))
        if cues:
            route, route_states = graph.routes_to(graph.here)
            on_route = take(earlier.joined("words_seen", new_words_seen), route)
            views = cues.with_progress(evidence, views, on_route, route_states)
        pointing = None
        if self.pointer:
            pointers = [memory.pointer for memory in before]
            pointing = self.pointer(text.words, views.firsts() + arrived_by(graph, moves), per_episode, pointers)
            nodes, views = self.steering(nodes, pointing), self.steering(views, pointing)

        every_token = prefixes is not None
        opened = np.flatnonzero(choices.open)
        bias = network.attention_bias(graph.between)
        on_map = network.on_map(nodes, text.on_map, per_episode, opened, every_token, bias)
        scored = spans(views.packing.starts, panoramas.moves + panoramas.objects)
        in_view = network.in_view(views, text.in_view, per_episode, scored, every_token)
        stops = on_map.wanted.firsts(), in_view.wanted.firsts()

        scores = network.in_view.scores(in_view.wanted.leading(panoramas.moves).values)
        if self.config.fusion == "routes":
            local = route_scores(graph, choices, scores, earlier.joined("scores", scores))
        else:
            local = duet_local_scores(graph, choices, scores)
        cells = graph.owners[opened], choices.actions[opened]
        shape = observed.observation["action_mask"].shape
        parts = {"global": network.on_map.scores(on_map.wanted.values), "local": take(local, opened)}
        shares = network.shares(stops)
        logits = {name: table(part * shares[name][self.tensor(cells[0])], cells, shape) for name, part in parts.items()}
        notes = Notes(trail, new_moves, scores, new_words_seen, endings=scores[:0])
        return _MapPass(graph, choices, on_map, in_view, stops, logits, earlier, notes, pointing)

    def attach(self, world: World) -> None:
        super().attach(world)
        self._require("history_steps", world.options.max_steps + 2)

    def step(self, observation: Arrays, memories: Sequence[Any]) -> tuple[Decisions, Sequence[Any]]:
        before = with_first_memories(observation, memories, self._begin)
        text = self.network.joined_texts([memory.text for memory in before])
        ones = np.ones(len(before), np.int64)
        observed = Observations(observation, self._view_features, ones)
        if self.panorama.blocks and "panorama_row" in observation and not (self.training or self.matching):
            panoramas, kept = self._shared_panoramas(observed, before)
        else:
            panoramas, kept = self._panoramas(text, observed, ones), [memory.panoramas for memory in before]
        decisions, notes, pointing = self._decide(MapStates(text, ones, before, observed, panoramas))
        pointers = pointing.after if pointing else [memory.pointer for memory in before]
        own_notes = notes.by_state(panoramas.moves)
        return decisions, [
            MapMemory(memory.text, (*memory.notes, own_notes[row]), pointers[row], kept[row])
            for row, memory in enumerate(before)
        ]

    def replay(self, trajectories: Sequence[Trajectory]) -> Decisions:
        instructions, observed = self._mirror(trajectories, self._view_features, self.training)
        states = np.array([each.states for each in trajectories])
        text = self.network.prepare(instructions)
        panoramas = self._panoramas(text, observed, states)
        return self._decide(MapStates(text, states, [MapMemory()] * len(states), observed, panoramas))[0]

    def route_evidence(self, walks: Sequence[Trajectory], pace: float, spread: float) -> Tensor:
        """Returns how much likelier their routes make their words. Each has as many observations as actions."""
        assert self.alignment_cues is not None
        seen = joined_observations(walks)
        actions = np.concatenate([each.actions for each in walks])
        states, views = views_along(seen, actions)
        observed = Observations(seen, self._view_features, np.ones(len(actions)))
        images = observed.images_or_means(states, views, whole=views == WHOLE_PLACE)
        evidence = self.alignment_cues.alignment(images, views, self._vectors)
        return route_evidence(evidence, walks, states, views, pace, spread)

    def word_in_hand(self, memory: Any) -> int | None:
        return memory.pointer.word

    def tokens(self, trajectory: Trajectory) -> int:
        views = 0 if self.config.candidates_only else VIEWS * trajectory.states
        return len(trajectory.instruction) + 2 * int(trajectory.observations["action_mask"].sum()) + views

    def moment_tokens(self, moment: Moment) -> int:
        return 2 * len(moment.instruction) + VIEWS + (moment.past + 1) * (10 if self.config.candidates_only else VIEWS)

    @property
    def _view_features(self) -> ViewFeatures:
        return ViewFeatures(self.features, self.device, self.object_table)

    @property
    def _vectors(self) -> Tensor:
        if self.network.text.vectors is None:
            raise InputError("An alignment needs --model.word-vectors. Give them, or pass --model.alignment-rank 0.")
        return self.network.text.vectors.table

    def _begin(self, instructions: Sequence[np.ndarray]) -> list[MapMemory]:
        return [MapMemory(text) for text in self.network.prepare(instructions).by_episode()]

    def _panoramas(
        self, text: Text, observed: Observations, per_episode: np.ndarray, with_every_view: np.ndarray | None = None
    ) -> Panoramas:
        episodes = np.arange(len(per_episode)).repeat(per_episode)

        def match(images: Tensor, states: np.ndarray) -> Tensor:
            assert self.matching is not None
            vectors = text.ids.holding(self._vectors.index_select(0, text.ids.values[:, 0]))
            return self.matching(images, episodes[states], vectors, text.words)

        token_type = self.network.token_types.weight[1]
        return self.panorama(observed, token_type, self.matching and match, with_every_view)

    def _shared_panoramas(self, observed: Observations, before: Sequence[MapMemory]) -> tuple[Panoramas, list[Any]]:
        """Encodes only the panoramas that no episode remembers. Also returns those that each is to remember."""
        known = dict(pair for memory in before for pair in memory.panoramas)
        panoramas, keys = self.panorama.shared(observed, self.network.token_types.weight[1], known)
        latest = zip(before, keys, strict=True)
        return panoramas, [(*memory.panoramas, (key, known[key]))[-_KEPT_PANORAMAS:] for memory, key in latest]

    def _decide(self, states: MapStates) -> tuple[Decisions, Notes, Pointing | None]:
        """Adds to the forward pass the rules for ending an episode, the objects and the critic."""
        passed = self(states)
        graph, choices, observed = passed.graph, passed.choices, states.observed
        outputs = passed.logits | (self._pointer_output(passed.pointing.belief) if passed.pointing else {})
        logits = outputs["global"] + outputs["local"]
        named = self._object_logits(passed.views.wanted, states.panoramas, observed)
        new_endings = torch.cat([logits.softmax(dim=1)[:, :1], named], dim=1).detach()
        endings = passed.earlier.joined("endings", new_endings)
        acting = logits if self.config.learned_return else ending_where_likeliest(logits, graph, choices, endings[:, 0])
        acting = ending_in_time(acting, graph, choices, observed.observation["steps_left"])
        if named.shape[1]:  # after a return, it names the object that it liked best on its first visit
            moves = observed.move_mask.shape[1]
            outputs["object"] = named
            logits = naming_logits(logits, functional.pad(named, (1, 0)).log_softmax(dim=1), moves)
            acting = naming_logits(acting, surest(take(endings, graph.visit[graph.here])[:, 1:]), moves)
        values = self.critic(passed.stops[0] * passed.stops[1])[:, 0] if self.critic else None
        decisions = Decisions(logits, values, outputs=outputs, acting=acting)
        return decisions, passed.notes._replace(endings=new_endings), passed.pointing

    def _object_logits(self, views: Tokens, panoramas: Panoramas, observed: Observations) -> Tensor:
        offered = offered_objects(observed)
        if not offered.shape[1]:
            return torch.empty(offered.shape, device=self.device)
        objects = take(views.values, spans(views.packing.starts + panoramas.moves, panoramas.objects))
        return table(self.objects(objects)[:, 0].float(), np.nonzero(offered), offered.shape)

    def _outputs_at(self, moments: Sequence[Moment], every_view: bool, attention: bool) -> MomentOutputs:
        """A moment with a step has the local branch's outputs, and a whole history the global branch's."""
        prefixes = Prefixes(moments, self._view_features)
        text = self.network.prepare([each.instruction for each in moments])
        panoramas = self._panoramas(text, prefixes.observed, prefixes.lengths, prefixes.lasts if every_view else None)
        before = [MapMemory()] * len(moments)
        passed = self(MapStates(text, prefixes.lengths, before, prefixes.observed, panoramas), prefixes)
        lasts = np.arange(len(moments)) if len(passed.graph.sizes) == len(moments) else prefixes.lasts
        nodes, views = passed.nodes.of_states(lasts), passed.views.of_states(lasts)
        words = self.word_branches(self.network, text.words, nodes, views) if self.interface.proxy else text.words
        if moments[0].step is None:  # STOP's token, and then that of each decision's node
            starts = nodes.every.packing.starts
            visited = starts.repeat(prefixes.lengths) + 1 + prefixes.observed.observation["node"]
            rows = np.insert(visited, prefixes.firsts, starts)
            history = Tokens.gather(nodes.every.values, rows, 1 + prefixes.lengths)
            return MomentOutputs(words.padded(), words.packing.present, history.padded(), token_views=np.empty(0))

        now = prefixes.observed.only(prefixes.lasts)
        vision = views.every.padded()
        token_views = np.full(vision.shape[:2], NO_VIEW)
        now.layout(self.config.candidates_only and not every_view).mark_views(token_views, offered_objects(now).sum(1))
        branches = [take(part, lasts) for part in passed.logits.values()]
        trained_alone = branches if self.config.fusion in ("dynamic", "avg") else []  # as DUET trains them
        across = self.network.in_view.layers[-1].across
        return MomentOutputs(
            words.padded(),
            words.packing.present,
            vision,
            token_views,
            logits=[branches[0] + branches[1], *trained_alone],
            teacher_choices=_onward_or_stop(teacher_actions_at(moments), now),
            attention=CrossAttention(to_words=across.weights(views.last_input, text.words)) if attention else None,
        )


def _onward_or_stop(actions: np.ndarray, observed: Observations) -> np.ndarray:
    """Naming an object, and returning to a visited node, are ways to stop."""
    seen = observed.observation
    no_object = np.zeros_like(offered_objects(observed))
    onward = np.hstack([seen["candidate_visited"] == 0, no_object, seen["node_step"] == 0])
    return np.where(onward[np.arange(len(actions)), actions], actions, STOP)
