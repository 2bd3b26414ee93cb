"""The paper's analysis of a policy: single-step action accuracy, and Effective Attention."""

from pathlib import Path

import numpy as np
import torch

from gela_agent.backbone.moments import Moment
from gela_agent.backbone.policy import Backbone
from gela_agent.grounding.attention import effective_attention
from gela_core import InputError
from gela_core.identity.digests import file_digest
from gela_envs import Agent, World
from gela_envs.contracts.world import require_goals
from gela_training.data.collector import Collects, cut
from gela_training.data.demonstrations import Demonstrations, open_labels
from gela_training.data.splits import Pool

_EPISODES, _MOMENTS = 256, 64  # at a time


class Analysis:
    """Over every step of the teacher's episodes, and every labelled sighting. A task without labels has only SAP."""

    def __init__(self, policy: Agent | None, world: World, labels: str | None) -> None:
        if not isinstance(policy, Backbone):
            raise InputError("The analysis looks inside a GELA policy. Give one, or leave out --analysis.")
        require_goals(world.labelled, world.source)
        self._policy, self._pool = policy, Pool(world, np.arange(len(world.episode_ids)))
        self._labels = None if labels == "none" else open_labels(world, policy.interface, labels)

    @property
    def name(self) -> str:
        """Its name in a journal, which changes with the labels and with this file."""
        paths = [getattr(self._labels, "path", None), Path(__file__)]
        return " ".join(["analysis", type(self._labels).__name__, *(file_digest(path) for path in paths if path)])

    @torch.no_grad()
    def figures(self, collectors: Collects) -> dict[str, float]:
        policy = self._policy.eval()
        source = Demonstrations([self._pool])
        agreed, attention = [], []
        for episodes in cut(self._pool.episodes, _EPISODES):
            walked = [walk.trajectory for walk in source.walks(episodes, collectors)]
            steps = [Moment(each, each.instruction, step) for each in walked for step in range(each.decisions)]
            for moments in cut(steps, _MOMENTS):
                outputs = policy.outputs_at(moments)
                agreed.append(outputs.logits[0].argmax(dim=1).cpu().numpy() == outputs.teacher_choices)
            sighted = [(each, seen) for each in walked for seen in self._labels.of(each)] if self._labels else []
            for pairs in cut(sighted, _MOMENTS):
                moments = [Moment(each, each.instruction, seen.step) for each, seen in pairs]
                attention.append(effective_attention(policy, moments, [seen for _, seen in pairs]))
        figures = {"sap": float(np.concatenate(agreed).mean())}
        if attention:
            to_landmark, to_phrase = np.concatenate(attention, axis=1)
            figures["ea_e2l"] = float(to_landmark.mean())
            figures["ea_l2e"] = float(np.nansum(to_phrase) / max(np.isfinite(to_phrase).sum(), 1))
        return figures
