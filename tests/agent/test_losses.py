from math import inf, log

import numpy as np
import pytest
import torch

from gela_agent import losses

LOGITS = torch.tensor([[log(0.25), log(0.75), -inf], [0.0, 0.0, 0.0]])


def test_imitation():
    loss = losses.imitation_loss(LOGITS, torch.tensor([1, 2]), torch.tensor([1.0, 2.0]))
    assert loss.item() == pytest.approx(-log(0.75) + 2 * log(3))


def test_policy_gradient_does_not_train_the_critic():
    advantages = torch.tensor([2.0, -1.0], requires_grad=True)
    loss = losses.policy_gradient_loss(LOGITS, torch.tensor([0, 1]), advantages)
    assert (loss.item(), loss.requires_grad) == (pytest.approx(2 * log(4) - log(3)), False)


def test_value():
    assert losses.value_loss(torch.tensor([1.0, 0.0]), torch.tensor([3.0, 1.0])) == 2.5


def test_entropy_and_its_gradient_ignore_masked_actions():
    logits = LOGITS.clone().requires_grad_()
    entropy = losses.entropy(logits)
    entropy.backward()
    assert entropy.item() == pytest.approx(0.25 * log(4) - 0.75 * log(0.75) + log(3))
    assert logits.grad.isfinite().all()


def test_returns():
    assert losses.discounted_returns(np.array([1.0, -2.0]), 10, 0.9) == pytest.approx([7.3, 7])
