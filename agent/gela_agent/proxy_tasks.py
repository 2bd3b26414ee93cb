"""HAMT's six proxy tasks, and GELA's seventh. Each draws samples from the teacher's episodes, and scores any part."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gela_agent.backbone.moments import Moment
from gela_agent.backbone.policy import Backbone
from gela_agent.backbone.tokens import take
from gela_agent.devices import on_device
from gela_agent.grounding.entity_landmark import Form, GroundingLoss, entity_landmark_losses
from gela_agent.policies.hamt.observations import as_moves, remembered_views
from gela_core import InputError
from gela_envs import Trajectory, World
from gela_envs.contracts.landmarks import Landmarks
from gela_envs.indoor.data.views import VIEW_ELEVATIONS, VIEW_HEADINGS, VIEWS, seen_from, wrap
from gela_envs.indoor.world.world import IndoorWorld
from gela_envs.language.vocabulary import SPECIAL_TOKENS

ACCURACY = "accuracy"  # the one figure of a task that is not a loss

_PICK_RATE = 0.15  # of words in MLM, and of steps in MRC
_BERT_SPECIAL_IDS, _BERT_WORDS = (0, 100, 101, 102, 103), range(1996, 29611)
_NO_IMAGES_RATE, _NO_ANGLES_RATE = 0.3, 0.43
_RIVALS = 4  # in ITM: two other paths, and two shuffles of the true one
BoxFrame = Literal["world", "agent"]


class Walk(NamedTuple):
    trajectory: Trajectory
    world: World


class Sample(NamedTuple):
    moments: list[Moment]
    target: Any = None
    units: int = 1  # a batch's loss is the mean over these


@dataclass(frozen=True)
class ProxyTask:
    policy: Backbone
    training: bool  # in validation, observations are never hidden

    per_step: ClassVar[bool] = False  # whether an episode gives a sample for each of its steps
    batch_share: ClassVar[float] = 1.0

    def samples(self, walks: Sequence[Walk], rng: np.random.Generator) -> Iterator[Sample]:
        """Yields one sample from each walk."""
        raise NotImplementedError

    def score(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        """Returns each figure, summed over the units."""
        raise NotImplementedError


def moments_of(samples: Sequence[Sample]) -> list[Moment]:
    return [moment for sample in samples for moment in sample.moments]


class MaskedWords(ProxyTask):
    """MLM. Unlike the original, it never picks [CLS] or [SEP]."""

    def __init__(self, policy: Backbone, training: bool) -> None:
        super().__init__(policy, training)
        if policy.config.text_encoder:
            raise InputError("MLM trains a table of words, and a text encoder takes its place. Pass --pretrain.mlm 0.")
        vocabulary, size = policy.interface.vocabulary, policy.interface.vocabulary_size
        ids = vocabulary.ids if vocabulary else dict(zip(SPECIAL_TOKENS, _BERT_SPECIAL_IDS, strict=True))
        if ids.get("[MASK]", size) >= size:
            raise InputError("MLM needs a [MASK] token. Use a vocabulary that has one, or pass --pretrain.mlm 0.")
        self._mask, self._ends = ids["[MASK]"], [ids["[CLS]"], ids["[SEP]"]]
        self._words = _BERT_WORDS if size > _BERT_WORDS.stop else range(len(SPECIAL_TOKENS), size)

    def samples(self, walks: Sequence[Walk], rng: np.random.Generator) -> Iterator[Sample]:
        for trajectory, _ in walks:
            ids = trajectory.instruction
            words = np.flatnonzero(~np.isin(ids, self._ends))
            if len(words):
                picked = words[_pick(len(words), rng)]
                fate = rng.random(len(picked))
                others = rng.integers(self._words.start, self._words.stop, len(picked))
                shown = ids.copy()
                shown[picked] = np.where(fate < 0.8, self._mask, np.where(fate < 0.9, others, ids[picked]))
                yield Sample([Moment(trajectory, shown)], picked, len(picked))

    def score(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        policy = self.policy
        outputs = policy.outputs_at(moments_of(samples))
        truth = np.concatenate([each.moments[0].trajectory.instruction[each.target] for each in samples])
        logits = policy.heads.mlm(_at_targets(outputs.words, samples), policy.network.text.words.weight)
        return _choice("mlm", logits, truth)


class MaskedSteps(ProxyTask):
    """MRC: the image classes of history steps whose images are zeroed."""

    def samples(self, walks: Sequence[Walk], rng: np.random.Generator) -> Iterator[Sample]:
        for trajectory, _ in walks:
            picked = _pick(trajectory.decisions, rng)
            yield Sample([Moment(trajectory, trajectory.instruction, None, tuple(picked))], picked, len(picked))

    def score(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        policy = self.policy
        outputs = policy.outputs_at(moments_of(samples))
        logits = policy.heads.mrc(_at_targets(outputs.vision[:, 1:], samples))
        target = policy.tensor(np.concatenate([self._true_logits(sample) for sample in samples])).float()
        agreed = logits.argmax(dim=1) == target.argmax(dim=1)
        return {"mrc": class_divergence(logits, target).sum(), ACCURACY: agreed.sum()}

    def _true_logits(self, sample: Sample) -> np.ndarray:
        walked, steps = sample.moments[0].trajectory, sample.target
        moves = as_moves(walked.actions[steps], walked.observations)
        views = remembered_views(walked.observations, steps, moves, self.policy.config.extra_cues)
        assert self.policy.features is not None
        return self.policy.features.logits[walked.observations["panorama_row"][steps], views]


class TrajectoryMatching(ProxyTask):
    """ITM: tell the true history from rivals, none of which is the same path in the same order."""

    batch_share = 0.5

    def samples(self, walks: Sequence[Walk], rng: np.random.Generator) -> Iterator[Sample]:
        paths = [[row[0] for row in trajectory.route] for trajectory, _ in walks]
        for (trajectory, _), path in zip(walks, paths, strict=True):
            true, shufflable = Moment(trajectory, trajectory.instruction), trajectory.decisions > 1
            others = [walk.trajectory for walk, other in zip(walks, paths, strict=True) if other != path]
            if others or shufflable:
                drawn = rng.integers(len(others), size=_RIVALS // (1 + shufflable)) if others else ()
                rivals = [true._replace(trajectory=others[index]) for index in drawn]
                while len(rivals) < _RIVALS:
                    order = rng.permutation(trajectory.decisions)
                    if (np.diff(order) < 0).any():
                        rivals.append(true._replace(order=order))
                yield Sample([true, *rivals])

    def score(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        outputs = self.policy.outputs_at(moments_of(samples))
        logits = self.policy.heads.itm(outputs.words[:, 0] * outputs.vision[:, 0]).view(len(samples), -1)
        return _choice("itm", logits.flip(1), np.full(len(samples), _RIVALS))  # last, so that a tie is a miss


class NextAction(ProxyTask):
    """SAP, by the action head itself."""

    per_step = True

    def samples(self, walks: Sequence[Walk], rng: np.random.Generator) -> Iterator[Sample]:
        for walk in walks:
            yield Sample([_any_step(walk, rng, self.training)])

    def score(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        outputs = self.policy.outputs_at(moments_of(samples), every_view=not self.policy.config.candidates_only)
        own, *branches = (_choice("sap", logits, outputs.teacher_choices) for logits in outputs.logits)
        return own | {"sap": sum((each["sap"] for each in branches), own["sap"])}


class ActionRegression(ProxyTask):
    """SAR: the next move's heading and elevation, and the share of the way that is done."""

    per_step = True

    def samples(self, walks: Sequence[Walk], rng: np.random.Generator) -> Iterator[Sample]:
        for walk in walks:
            walked, world = walk
            moment = _any_step(walk, rng, self.training)
            cell = moment.past, as_moves(walked.actions, walked.observations)[moment.past]
            left_m = cast(IndoorWorld, world).distances_to_go(walked.episode_id, walked.route)
            progress = 1.0 if moment.past == len(left_m) - 1 else 1 - left_m[moment.past] / max(left_m[0], 0.1)
            angles = (walked.observations[f"candidate_{name}"][cell] for name in ("heading", "elevation"))
            yield Sample([moment], np.array([*angles, progress * (moment.past > 0 or len(left_m) == 1)]), 3)

    def score(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        outputs = self.policy.outputs_at(moments_of(samples), every_view=not self.policy.config.candidates_only)
        return {"sar": _squared_error(self.policy.heads.sar(outputs.words[:, 0]), [each.target for each in samples])}


class SpatialRelations(ProxyTask):
    """SPREL: every view's heading and elevation from one anchor view."""

    per_step = True

    def samples(self, walks: Sequence[Walk], rng: np.random.Generator) -> Iterator[Sample]:
        for walk in walks:
            yield Sample([_any_step(walk, rng, self.training)], rng.integers(VIEWS, size=1), 2 * VIEWS)

    def score(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        views = self.policy.outputs_at(moments_of(samples), every_view=True).views()[:, :VIEWS]
        angles = np.stack([VIEW_HEADINGS, VIEW_ELEVATIONS], axis=1)
        pairs = torch.cat([_at_targets(views, samples)[:, None].expand_as(views), views], dim=2)
        # The nudge keeps rounding from choosing between π and −π for the view straight behind.
        turns = [wrap(angles - angles[sample.target] + 1e-9) for sample in samples]
        return {"sprel": _squared_error(self.policy.heads.sprel(pairs), turns)}


@dataclass(frozen=True)
class EntityGrounding(ProxyTask):
    """GELA's three entity-landmark losses. A target is a labelled sighting, and the batch's longest text's length."""

    labels: Landmarks
    losses: tuple[GroundingLoss, ...]
    form: Form
    box_frame: BoxFrame

    def samples(self, walks: Sequence[Walk], rng: np.random.Generator) -> Iterator[Sample]:
        longest_text = max(len(trajectory.instruction) for trajectory, _ in walks)
        for trajectory, _ in walks:
            if sightings := self.labels.of(trajectory):
                seen = sightings[rng.integers(len(sightings))]
                if self.box_frame == "agent" and self.policy.interface.eyes is None:
                    facing = VIEW_HEADINGS[trajectory.observations["view_index"][seen.step]]
                    seen = seen._replace(box=seen_from(seen.box, facing))
                yield Sample([Moment(trajectory, trajectory.instruction, seen.step)], (seen, longest_text))

    def score(self, samples: Sequence[Sample]) -> dict[str, Tensor]:
        outputs = self.policy.outputs_at(moments_of(samples), every_view=True)
        sightings = [sample.target[0] for sample in samples]
        _, longest_text = samples[0].target
        return entity_landmark_losses(self.policy, outputs, sightings, self.losses, self.form, longest_text)


def class_divergence(logits: Tensor, target_logits: Tensor) -> Tensor:
    """MRC: KL(softmax(target) ‖ softmax(prediction)), for each row."""
    target = target_logits.log_softmax(dim=1)
    return (target.exp() * (target - logits.log_softmax(dim=1))).sum(dim=1)


def _pick(count: int, rng: np.random.Generator) -> np.ndarray:
    """Picks each number below `count` with the usual chance, and at least one."""
    picked = np.flatnonzero(rng.random(count) < _PICK_RATE)
    return picked if len(picked) else rng.integers(count, size=1)


def _any_step(walk: Walk, rng: np.random.Generator, hiding: bool) -> Moment:
    """Training often hides the observation's images, or else its angles."""
    step = int(rng.integers(walk.trajectory.decisions))
    moment = Moment(walk.trajectory, walk.trajectory.instruction, step)
    if hiding and rng.random() < _NO_IMAGES_RATE:
        return moment._replace(no_images=(step,))
    return moment._replace(no_angles=(step,)) if hiding and rng.random() < _NO_ANGLES_RATE else moment


def _at_targets(tokens: Tensor, samples: Sequence[Sample]) -> Tensor:
    """Returns the tokens at the places that each sample's target lists."""
    rows = np.concatenate([row * tokens.shape[1] + sample.target for row, sample in enumerate(samples)])
    return take(tokens.flatten(0, 1), rows)


def _choice(name: str, logits: Tensor, truth: np.ndarray) -> dict[str, Tensor]:
    right = on_device(np.asarray(truth, np.int64), logits.device)
    return {name: functional.cross_entropy(logits, right, reduction="sum"), ACCURACY: (logits.argmax(1) == right).sum()}


def _squared_error(predicted: Tensor, targets: Sequence[np.ndarray]) -> Tensor:
    return (predicted - on_device(np.stack(targets, dtype=np.float32), predicted.device)).square().sum()
