"""The map policy. Acting step by step and replaying whole episodes go through the same `_decide`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import Head
from gela_agent.backbone.moments import Fused, Inputs, Moment
from gela_agent.backbone.network import critic, initialise
from gela_agent.backbone.pointer import Place, Steering
from gela_agent.backbone.policy import Backbone
from gela_agent.backbone.tokens import Packing, Tokens, spans
from gela_agent.devices import computing_in, on_device
from gela_agent.gela.mirror import Mirror
from gela_agent.gela.objects import naming_logits, surest
from gela_agent.gela.observations import Observations
from gela_agent.gela.view_features import ViewFeatures
from gela_agent.interface import Interface
from gela_agent.maps.charts import Chart, trail_of
from gela_agent.maps.fusion import Choices, duet_local_scores, ending_at, route_scores
from gela_agent.maps.network import MapNetwork, Wanted, WordBranches
from gela_agent.maps.panoramas import PanoramaEncoder, Panoramas, object_columns
from gela_agent.maps.sequences import MapEmbedding, Whereabouts, arrived_by
from gela_agent.policy import Decisions, joined_observations
from gela_core import InputError
from gela_envs import Trajectory, World
from gela_envs.indoor.views import VIEWS
from gela_envs.world import STOP, Arrays


class Notes(NamedTuple):
    """What is kept of some states."""

    trail: np.ndarray
    sights: Tensor  # (sights, hidden)
    scores: Tensor  # (sights,) the local branch's
    endings: Tensor  # (states, 1 + objects) the chance of stopping there, and the objects' logits


class _Memory(NamedTuple):
    text: tuple[Tensor, ...]  # the encoded text, then what each layer reads of it
    notes: tuple[Notes, ...]  # one for each state so far
    place: Place


class MapPolicy(Backbone):
    """Its outputs "global" and "local" are each branch's part of the logits."""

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
            self.heads.words = WordBranches(config, self.network)
        if config.pointer:
            self.steering = Steering(config.hidden)
        initialise(self, config)
        if config.extra_cues:  # as loud as the normalised projections that they are added to
            for table in (self.embedding.depths, self.panorama.kinds):
                torch.nn.init.normal_(table.weight)
        self.critic = critic(config) if config.critic_hidden else None
        self._mirror = Mirror(interface, config.mirror_rate)

    def attach(self, world: World) -> None:
        super().attach(world)
        self._require("history_steps", world.options.max_steps + 2)

    def step(self, observation: Arrays, memories: Sequence[Any]) -> tuple[Decisions, Sequence[Any]]:
        recalled = self._recall(observation, memories)
        packing, ones = Packing(np.array([len(each.text[0]) for each in recalled]), self.device), np.ones(len(recalled))
        text = [Tokens(torch.cat(parts), packing) for parts in zip(*(each.text for each in recalled), strict=True)]
        observed = Observations(observation, self._view_features, ones)
        decisions, notes, places = self._decide(text, observed, recalled, ones.astype(np.int64))
        moves = observed.move_mask.sum(axis=1).tolist()
        own = zip(notes.trail[:, None], notes.sights.split(moves), notes.scores.split(moves), notes.endings.split(1))
        return decisions, [
            _Memory(memory.text, (*memory.notes, Notes(*parts)), place)
            for memory, parts, place in zip(recalled, own, places, strict=True)
        ]

    def replay(self, trajectories: Sequence[Trajectory]) -> Decisions:
        instructions, handedness = self._mirror(trajectories, self.training)
        observed = Observations(joined_observations(trajectories), self._view_features, handedness)
        blank = [_Memory((), (), Place())] * len(trajectories)
        return self._decide(
            self._read(instructions), observed, blank, np.array([each.states for each in trajectories])
        )[0]

    def word_in_hand(self, memory: Any) -> int | None:
        return memory.place.word if self.config.pointer else None

    def tokens(self, trajectory: Trajectory) -> int:
        views = 0 if self.config.candidates_only else 2 * VIEWS * trajectory.states
        return len(trajectory.instruction) + 2 * int(trajectory.observations["action_mask"].sum()) + views

    @property
    def _view_features(self) -> ViewFeatures:
        return ViewFeatures(self.features, self.device)

    def _read(self, instructions: Sequence[np.ndarray]) -> list[Tokens]:
        text = self.network.read(instructions)
        return [text, *self.network.on_map.keys(text), *self.network.in_view.keys(text)]

    def _recall(self, observation: Arrays, memories: Sequence[_Memory | None]) -> list[_Memory]:
        begun = {}
        if fresh := [row for row, memory in enumerate(memories) if memory is None]:
            text = self._read([ids[ids != 0] for ids in observation["instruction"][fresh]])
            parts = zip(*(each.values.split(each.packing.lengths.tolist()) for each in text), strict=True)
            begun = dict(zip(fresh, parts, strict=True))
        return [memory or _Memory(begun[row], (), Place()) for row, memory in enumerate(memories)]

    def _decide(
        self, text: Sequence[Tokens], observed: Observations, before: Sequence[_Memory], per_episode: np.ndarray
    ) -> tuple[Decisions, Notes, Sequence[Place]]:
        """Each episode has so many new states, which follow those that it has notes of."""
        config, network, seen = self.config, self.network, observed.observation
        panoramas, trail = self.panorama(observed, self.object_table, network.token_types.weight[1]), trail_of(seen)
        past = _Past(before, per_episode, panoramas.moves)
        chart = Chart.of(past.trail(trail), past.states, per_episode)
        choices, where = (
            Choices.of(chart, seen, config.learned_return),
            Whereabouts.of(chart, observed, config.extra_cues),
        )
        sights, starts = past.joined("sights", own_sights := panoramas.sights), panoramas.tokens.packing.starts
        leads = np.full(len(panoramas.tokens.values), -1)
        leads[spans(starts, panoramas.moves)], leads[starts] = choices.leads, -1
        nodes = self.embedding.on_map(chart, where, sights)
        views = self.embedding.in_view(chart, where, sights, panoramas.tokens, leads)
        outputs, places = {}, [memory.place for memory in before]
        if network.pointer:
            place = panoramas.tokens.values[self.tensor(starts)] + arrived_by(chart, sights)
            pointing = network.pointer(text[0], place, per_episode, places)
            nodes, views = self.steering(nodes, pointing), self.steering(views, pointing)
            outputs, places = self._pointer_output(pointing.belief), pointing.places

        split, opened, scored = (
            1 + len(network.on_map.layers),
            np.flatnonzero(choices.open),
            panoramas.moves + panoramas.objects,
        )
        wanted = Wanted(opened, np.bincount(chart.owners[opened]))
        bias = network.attention_bias(chart.between[:, : chart.sizes.max(), : chart.sizes.max()])
        nodes = network.on_map(nodes, text[1:split], per_episode, wanted, bias)
        views = network.in_view(views, text[split:], per_episode, Wanted(spans(views.packing.starts, scored), scored))
        summaries = [each.values[self.tensor(each.packing.starts)] for each in (nodes, views)]
        on_map = network.on_map.head(nodes.values)[:, 0].float()
        scores = network.in_view.head(views.leading(panoramas.moves).values)[:, 0].float()
        if config.fusion == "routes":
            in_view = route_scores(chart, choices, scores, past.joined("scores", scores))[self.tensor(opened)]
        else:
            in_view = duet_local_scores(chart, choices, scores)[self.tensor(opened)]
            share = self._share(summaries)[self.tensor(chart.owners[opened])]
            on_map, in_view = (
                on_map * share * (config.fusion != "local"),
                in_view * (1 - share) * (config.fusion != "global"),
            )
        shape, cells = seen["action_mask"].shape, (chart.owners[opened], choices.actions[opened])
        walks = _table(on_map + in_view, cells, shape)
        outputs |= {"global": _table(on_map, cells, shape), "local": _table(in_view, cells, shape)}

        named = self._object_logits(views, panoramas, observed)
        endings = torch.cat([walks.detach().softmax(dim=1)[:, :1], named.detach()], dim=1)
        acting, remembered = self._acting(walks, chart, choices, seen, past.joined("endings", endings))
        if named.shape[1]:
            moves, outputs = observed.move_mask.shape[1], outputs | {"object": named}
            walks = _with_objects(walks, functional.pad(named, (1, 0)).log_softmax(dim=1), moves)
            acting = _with_objects(acting, surest(remembered), moves)
        values = self.critic(summaries[0] * summaries[1])[:, 0] if self.critic else None
        return (
            Decisions(walks, values, outputs=outputs, acting=acting),
            Notes(trail, own_sights, scores, endings),
            places,
        )

    def _share(self, summaries: list[Tensor]) -> Tensor:
        """The global branch's, in each state."""
        if self.network.share is None:
            return torch.full((len(summaries[0]),), 0.5, device=self.device)
        return self.network.share(torch.cat(summaries, dim=1))[:, 0].float().sigmoid()

    def _object_logits(self, views: Tokens, panoramas: Panoramas, observed: Observations) -> Tensor:
        moves, columns = observed.move_mask.shape[1], object_columns(observed)
        offered = observed.observation["action_mask"][:, moves : moves + columns]
        if not columns:
            return torch.empty(offered.shape, device=self.device)
        rows = self.tensor(spans(views.packing.starts + panoramas.moves, panoramas.objects))
        return _table(
            self.objects(views.values.index_select(0, rows))[:, 0].float(), np.nonzero(offered), offered.shape
        )

    def _acting(
        self, walks: Tensor, chart: Chart, choices: Choices, seen: Arrays, endings: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The logits to act by, and the objects' as they were on the first visit here.

        Every ending is at the best of the visited nodes. So the last step is one, and so is the step after a return.
        """
        visited, here = np.flatnonzero(chart.step), chart.visit[chart.here]
        owners = chart.owners[visited]
        returned = chart.returned
        barred = np.zeros(walks.shape, bool)
        barred[seen["steps_left"] <= 1] = True
        barred[owners, choices.actions[visited]] = False
        barred[returned, 1:] = True
        if not self.config.learned_return:
            cells, shape = (owners, chart.step[visited] - 1), (len(here), chart.step.max())
            chances = _table(endings[self.tensor(chart.visit[visited]), 0], cells, shape)
            actions = np.zeros(shape, np.int64)
            actions[cells] = choices.actions[visited] * ~returned[owners]
            walks = ending_at(walks, self.tensor(actions).gather(1, chances.argmax(dim=1, keepdim=True))[:, 0])
        return walks.masked_fill(self.tensor(barred), -torch.inf), endings[self.tensor(here), 1:]


class _Past:
    """Puts each episode's earlier notes before those of its new states. It has either none, or one new state."""

    def __init__(self, before: Sequence[_Memory], per_episode: np.ndarray, moves: np.ndarray) -> None:
        self._notes, self._moves = [memory.notes for memory in before], moves.tolist()
        self.states = per_episode + [len(notes) for notes in self._notes]

    def trail(self, new: np.ndarray) -> np.ndarray:
        return np.concatenate(self._woven("trail", new[:, None])) if any(self._notes) else new

    def joined(self, name: str, new: Tensor) -> Tensor:
        return (
            torch.cat(self._woven(name, new.split(1 if name == "endings" else self._moves)))
            if any(self._notes)
            else new
        )

    def _woven(self, name: str, new: Any) -> list[Any]:
        return [
            part
            for notes, last in zip(self._notes, new, strict=True)
            for part in (*(getattr(each, name) for each in notes), last)
        ]


def _table(values: Tensor, cells: tuple[np.ndarray, ...], shape: tuple[int, ...]) -> Tensor:
    """−∞ in the other cells."""
    flat = on_device(cells[0] * shape[1] + cells[1], values.device)
    return values.new_full((shape[0] * shape[1],), -torch.inf).index_copy(0, flat, values).view(shape)


def _with_objects(walks: Tensor, chosen: Tensor, moves: int) -> Tensor:
    own = naming_logits(walks[:, :moves], chosen)
    return torch.cat([own, walks[:, own.shape[1] :]], dim=1)
