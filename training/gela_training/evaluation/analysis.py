"""The paper's analysis of a policy: single-step action accuracy, and Effective Attention."""

from pathlib import Path

import numpy as np
import torch

from gela_agent.backbone.moments import Moment
from gela_agent.backbone.policy import Backbone
from gela_agent.proxy.grounding import effective_attention
from gela_agent.proxy.tasks import ACCURACY, NextAction, Sample
from gela_core import InputError
from gela_core.identity.digests import file_digest
from gela_envs import Agent, World
from gela_envs.contracts.world import require_goals
from gela_training.data.collector import Collects
from gela_training.data.demonstrations import Demonstrations
from gela_training.data.labels import open_labels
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
        """In a journal. It changes with the labels, and with this file."""
        paths = filter(None, [getattr(self._labels, "path", None), Path(__file__)])
        return " ".join(["analysis", type(self._labels).__name__, *map(file_digest, paths)])

    @torch.no_grad()
    def figures(self, collectors: Collects) -> dict[str, float]:
        policy, source = self._policy.eval(), Demonstrations([self._pool])
        task, right, steps, attention = NextAction(policy, training=False), 0.0, 0, []
        for first in range(0, len(self._pool.episodes), _EPISODES):
            walked = [
                walk.trajectory for walk in source.walks(self._pool.episodes[first : first + _EPISODES], collectors)
            ]
            samples = [Sample([Moment(each, each.instruction, t)]) for each in walked for t in range(each.decisions)]
            for at in range(0, len(samples), _MOMENTS):
                right += task.score(samples[at : at + _MOMENTS])[ACCURACY].item()
            steps += len(samples)
            sighted = [
                (Moment(each, each.instruction, seen.step), seen)
                for each in walked
                if self._labels
                for seen in self._labels.of(each)
            ]
            for at in range(0, len(sighted), _MOMENTS):
                attention.append(effective_attention(policy, *zip(*sighted[at : at + _MOMENTS], strict=True)))
        if not attention:
            return {"sap": right / steps}
        to_landmark, to_phrase = np.concatenate(attention, axis=1).mean(axis=1).tolist()
        return {"sap": right / steps, "ea_e2l": to_landmark, "ea_l2e": to_phrase}
