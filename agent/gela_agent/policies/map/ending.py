"""How the map policy ends an episode: at the best of the nodes that it has visited."""

import numpy as np
import torch
from torch import Tensor

from gela_agent.backbone.tokens import table
from gela_agent.devices import on_device
from gela_agent.policies.hamt.objects import PASSED_OVER, naming_logits
from gela_agent.policies.map.fusion import Choices
from gela_agent.policies.map.graph import GraphMap
from gela_envs.contracts.world import STOP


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


def with_objects(logits: Tensor, chosen: Tensor, moves: int) -> Tensor:
    """As `naming_logits`, which knows nothing of the nodes' actions after the objects'."""
    own = naming_logits(logits[:, :moves], chosen)
    return torch.cat([own, logits[:, own.shape[1] :]], dim=1)
