"""A worked value for each of the nine losses."""

from dataclasses import replace
from math import exp, log, pi

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tests.tiny import HAMT

from gela_agent import GelaPolicy, Interface
from gela_agent import proxy_tasks as tasks
from gela_agent.backbone.moments import Moment
from gela_agent.grounding.attention import effective_attention
from gela_agent.grounding.entity_landmark import alignment_loss, box_loss, phrase_loss
from gela_agent.interface import ProxySizes
from gela_agent.proxy_tasks import EntityGrounding
from gela_envs import Behaviour, rollout
from gela_envs.contracts.landmarks import Sighting
from gela_envs.indoor.data.feature_files import write_features
from gela_envs.indoor.tasks.r2r import R2R


@pytest.fixture
def walks(toy):
    """ABCD from a start that faces +x, and ABE. Each view's two logits are (ln 3, 0)."""
    logits = np.tile(np.float32([log(3), 0]), (36, 1))
    write_features(
        toy.features, (("line", name, np.hstack([each, logits])) for name, each in toy.values.items()), logit_columns=2
    )
    toy.r2r("train", [toy.path(1, "ABCD", heading=pi / 2), toy.path(2, "ABE", heading=pi / 2)])
    world = R2R.options(observation="indices", **toy.options).open()
    return [tasks.Walk(trajectory, world) for trajectory in rollout(world, None, [0, 1], Behaviour())]


@pytest.fixture
def policy(walks):
    """Every head answers 0 until a test sets its bias, and attention is even."""
    policy = GelaPolicy(replace(Interface.of(walks[0].world), proxy=ProxySizes(100, 2)), HAMT).eval()
    policy.attach(walks[0].world)
    for weight in policy.requires_grad_(False).parameters():
        weight.zero_()
    return policy


def mean_loss(task, samples):
    return {name: total.item() / sum(each.units for each in samples) for name, total in task.score(samples).items()}


def at_step(task, walk, step):
    drawn = task.samples([walk] * 40, np.random.default_rng(0))
    return [next(sample for sample in drawn if sample.moments[0].step == step)]


def test_mlm_is_cross_entropy_on_the_picked_words_only(policy, walks):
    ids = policy.interface.vocabulary.ids
    policy.heads.mlm.bias[[ids["go"], ids["right"]]] = log(4)  # of 10 tokens, so each has 4/16
    task = tasks.MaskedWords(policy, training=True)
    samples = list(task.samples(walks * 500, np.random.default_rng(0)))
    assert mean_loss(task, samples[:8])["mlm"] == pytest.approx(log(4))
    assert {place for sample in samples for place in sample.target} == {1, 2}
    shown = np.concatenate([sample.moments[0].instruction[sample.target] for sample in samples])
    assert (shown == ids["[MASK]"]).mean() == pytest.approx(0.8, abs=0.04)


def test_mrc_is_the_divergence_from_the_files_classes(policy, walks):
    task, expected = tasks.MaskedSteps(policy, training=True), 0.75 * log(1.5) + 0.25 * log(0.5)
    assert tasks.class_divergence(torch.zeros(1, 2), torch.tensor([[log(3), 0]])).item() == pytest.approx(expected)
    samples = list(task.samples(walks, np.random.default_rng(0)))
    assert mean_loss(task, samples)["mrc"] == pytest.approx(expected, abs=1e-4)


def test_itm_is_a_choice_among_five_with_no_false_rival(policy, walks):
    task = tasks.TrajectoryMatching(policy, training=True)
    samples = list(task.samples(walks * 20, np.random.default_rng(0)))
    assert mean_loss(task, samples[:2]) == pytest.approx({"itm": log(5), "accuracy": 0})
    for true, *rivals in (sample.moments for sample in samples):
        assert [rival.trajectory is true.trajectory for rival in rivals] == [False, False, True, True]
        assert all(rival.order.tolist() != sorted(rival.order) for rival in rivals[2:])


def test_sap_chooses_among_the_views_that_lead_somewhere_and_stop(policy, walks):
    task = tasks.NextAction(policy, training=False)
    assert mean_loss(task, at_step(task, walks[0], 1))["sap"] == pytest.approx(log(4))  # B has three neighbours
    walked = walks[1].trajectory
    outputs = policy.outputs_at([Moment(walked, walked.instruction, t) for t in (0, 1, 2)], every_view=True)
    assert outputs.teacher_choices.tolist() == [1 + 15, 1 + 12, 0]
    assert np.flatnonzero(outputs.logits[0][1].isfinite()).tolist() == [0, 1 + 12, 1 + 15, 1 + 21]


@pytest.mark.parametrize(("step", "target"), [(0, (0, 0, 0)), (1, (-pi / 2, 0, 0.5)), (2, (0, 0, 1))])
def test_sar_regresses_the_turn_and_the_progress(policy, walks, step, target):
    task, answer = tasks.ActionRegression(policy, training=False), torch.tensor([1.0, 0, 2])
    policy.heads.sar[-1].bias.copy_(answer)
    expected = (answer - torch.tensor(target)).square().mean().item()
    assert mean_loss(task, at_step(task, walks[1], step))["sar"] == pytest.approx(expected)


def test_sprel_regresses_each_views_angles_from_the_anchor(policy, walks):
    task = tasks.SpatialRelations(policy, training=False)
    policy.heads.sprel[-1].bias[1] = pi / 6
    from_below = at_step(task, walks[0], 1)[0]._replace(target=np.array([5]))
    # In steps of 30°, headings are −6…5 in each row, and the elevations' errors −1, 0 and 1.
    assert mean_loss(task, [from_below])["sprel"] == pytest.approx((3 * 146 + 12 * 2) * (pi / 6) ** 2 / 72)


def test_epp_in_both_forms():
    logits = torch.tensor([[1.0, 2, 1, 4]]).log()
    phrase, present = torch.tensor([[[0, 1, 1, 0]], [[1, 1, 1, 0]]], dtype=bool)
    assert phrase_loss(logits, phrase, present, "code").item() == pytest.approx(log(4) + log(8))
    assert phrase_loss(logits, phrase, present, "paper").item() == pytest.approx((log(2) + log(4)) / 2)


def lbp(centre_and_size, corners, form="code", panoramic=True):
    shares = torch.tensor([centre_and_size], dtype=torch.float64) / 2
    return box_loss(shares, torch.tensor([corners], dtype=torch.float64), form, panoramic).item()


def test_lbp_in_both_forms():
    assert lbp((0.5, 0.5, 0.4, 0.4), (0.2, 0.3, 0.6, 0.7)) == pytest.approx(0.005 + 0.4, abs=1e-5)
    assert lbp((0.5, 1.0, 0.4, 0.8), (0.2, 0.3, 0.6, 0.7), "paper") == pytest.approx(0.00125 + 0.4, abs=1e-5)


@given(st.floats(0, 1.99))
def test_lbp_is_the_same_wherever_the_seam_lies(turn):
    corners = ((0.2 + turn) % 2, 0.3, (0.6 + turn) % 2, 0.7)
    assert lbp(((0.5 + turn) % 2, 1.0, 0.4, 0.8), corners, "paper") == pytest.approx(0.40125, abs=1e-5)
    assert lbp(((0.4 + turn) % 2, 0.5, 0.4, 0.4), corners) == pytest.approx(0, abs=1e-5)


def test_a_drones_frame_has_no_seam():
    assert lbp((1.95, 0.5, 0.1, 0.2), (0, 0.4, 0.1, 0.6), panoramic=False) > 3


def test_elsa_in_both_directions_without_the_padding():
    cosines = 0.07 * torch.tensor([[[2.0, 1, 0, 9], [1, 0, 0, 9]]])
    landmark, phrase, present = (torch.tensor([mask], dtype=bool) for mask in ([1, 0], [1, 1, 0, 0], [1, 1, 1, 0]))
    from_views, from_words = alignment_loss(cosines, landmark, phrase, present)
    assert from_views.item() == pytest.approx(log(exp(2) + exp(1) + 1) - 1.5)
    assert from_words.item() == pytest.approx(log(exp(2) + exp(1)) - 2 + log(exp(1) + 1) - 1)


class _Sofa:
    """Words 1 and 2 of 4, in views 14 to 16 at the first step: straight ahead."""

    sighting = Sighting(0, np.array([1, 2]), np.array([14, 15, 16]), (0.25, 0.25, 0.75, 0.75))

    def of(self, _):
        return [self.sighting]


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("paper", {"epp": log(4), "lbp": 0.25**2 / 2 + 0.5, "elsa": (3 * log(4) + 2 * log(37)) / 2}),
        ("code", {"epp": 2 * log(100), "lbp": 3 / 8 + 1.1 - 1 / 9, "elsa": (3 * log(4) / 37 + 2 * log(37) / 4) / 2}),
    ],
)
def test_grounding_takes_all_three_from_one_pass(policy, walks, form, expected):
    task = EntityGrounding(policy, True, _Sofa(), ("epp", "lbp", "elsa"), form, "agent")
    samples = list(task.samples(walks, np.random.default_rng(0)))
    assert samples[0].target[0].box == pytest.approx((0.75, 0.25, 1.25, 0.75))
    assert mean_loss(task, samples) == pytest.approx(expected, abs=1e-5)


def test_even_attention_is_as_effective_as_the_marked_share(policy, walks):
    trajectory = walks[0].trajectory
    shares = effective_attention(policy, [Moment(trajectory, trajectory.instruction, 2)], [_Sofa.sighting])
    assert shares[:, 0] == pytest.approx([3 / (1 + 37 + 2), 2 / 4])
