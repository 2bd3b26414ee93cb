"""From the branches' scores to the actions' logits. An episode ends at the best of the nodes that it has visited."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gela_agent.backbone.tokens import spans, table
from gela_agent.devices import on_device
from gela_agent.policies.hamt.objects import PASSED_OVER
from gela_agent.policies.map.graph import GraphMap
from gela_envs.contracts.world import STOP, Arrays


class Choices(NamedTuple):
    """How the map tokens, the states' own moves and the world's actions correspond."""

    actions: np.ndarray  # for each map token, the action that goes there; STOP for the agent's own node
    open: np.ndarray  # and whether the policy may choose it
    states: np.ndarray  # for each of the states' own moves, its state
    leads: np.ndarray  # and the map token that it leads to, which for STOP's is STOP's

    @classmethod
    def of(cls, graph: GraphMap, observation: Arrays, returning: bool) -> "Choices":
        """Unless `returning`, only STOP and the frontier are open."""
        mask, moves = observation["action_mask"], observation["candidate_node"].shape[1]
        states, columns = np.nonzero(mask[:, :moves])
        leads = graph.starts[states] + (1 + observation["candidate_node"][states, columns]) * (columns != STOP)
        actions = mask.shape[1] - observation["node_step"].shape[1] - 1 + spans(0, graph.sizes)
        actions[leads], actions[graph.here] = columns, STOP
        allowed = (mask[graph.owners, actions] == 1) & ((graph.step == 0) | returning)
        allowed[graph.here] = False
        return cls(actions, allowed, states, leads)


def duet_local_scores(graph: GraphMap, choices: Choices, scores: Tensor) -> Tensor:
    """Scores each map token. STOP and a neighbour have their own. A far node has the sum of the visited neighbours'."""
    device, back = scores.device, graph.step[choices.leads] > 0
    far = np.ones(len(graph.step), bool)
    far[choices.leads] = False
    going_back = _summed(scores * on_device(back, device), choices.states, len(graph.sizes))
    own = _summed(scores, choices.leads, len(far))
    return own + going_back[on_device(graph.owners, device)] * on_device(far, device)


def route_scores(graph: GraphMap, choices: Choices, scores: Tensor, earlier: Tensor) -> Tensor:
    """Scores each map token: Σ local scores of the moves from the start to it, less the same for the agent's node.

    A frontier node next to the agent is reached from there, and a visited one adds its score for stopping. `scores`
    are those of the states' own moves, and `earlier` those of all.
    """
    device, tokens = scores.device, np.arange(len(graph.step))
    route, takers = graph.routes_to(tokens)
    stops = graph.step[graph.pooled_tokens] > 0
    moves = _summed(earlier[on_device(route, device)], takers, len(tokens))
    ending = _summed(earlier[on_device(graph.pooled_moves[stops], device)], graph.pooled_tokens[stops], len(tokens))
    totals = moves + ending - moves[on_device(graph.here[graph.owners], device)]
    ahead = np.flatnonzero(graph.step[choices.leads] == 0)
    return totals.index_copy(0, on_device(choices.leads[ahead], device), scores[on_device(ahead, device)])


def _summed(values: Tensor, groups: np.ndarray, count: int) -> Tensor:
    return values.new_zeros(count).index_add(0, on_device(groups, values.device), values)


def ending_where_likeliest(logits: Tensor, graph: GraphMap, choices: Choices, stop_chances: Tensor) -> Tensor:
    """DUET's way. STOP's logit (states, actions) goes to the action that ends at the visited node where stopping was
    likeliest; of equals, the earliest. The others lie far below. `stop_chances` has a row for each state of the trail.
    """
    device, visited = logits.device, np.flatnonzero(graph.step)
    cells, shape = (graph.owners[visited], graph.step[visited] - 1), (len(logits), int(graph.step.max()))
    best = table(stop_chances[on_device(graph.visit[visited], device)], cells, shape).argmax(dim=1)
    owners, steps = (on_device(each, device) for each in cells)
    passed_over = (steps != best[owners]) & on_device(~graph.returned[cells[0]], device)
    ends = (owners, on_device(choices.actions[visited], device))
    return logits.index_put(ends, logits[owners, STOP] - PASSED_OVER * passed_over)


def ending_in_time(logits: Tensor, graph: GraphMap, choices: Choices, steps_left: np.ndarray) -> Tensor:
    """The last step can only stop or return, and the step after a return can only stop."""
    barred, visited = np.zeros(logits.shape, bool), np.flatnonzero(graph.step)
    barred[steps_left <= 1] = True
    barred[graph.owners[visited], choices.actions[visited]] = False
    barred[graph.returned, 1:] = True
    return logits.masked_fill(on_device(barred, logits.device), -torch.inf)
