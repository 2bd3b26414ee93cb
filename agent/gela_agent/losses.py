"""Losses for imitation and RL. Each is a sum over steps, so that micro-batches add up."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def imitation_loss(logits: Tensor, teacher_actions: Tensor, weights: Tensor) -> Tensor:
    """−Σ w · log π(teacher's action). `logits` is (steps, actions), here and below."""
    return (functional.cross_entropy(logits, teacher_actions, reduction="none") * weights).sum()


def fit_loss(chances: Tensor, fits: Tensor) -> Tensor:
    """−Σ log Σ chance · fit. The inner sum is over the last axis, and a fit is between 0 and 1."""
    return -((chances * fits).sum(dim=-1) + 1e-12).log().sum()


def inflection_weights(teacher_actions: np.ndarray, coefficient: float) -> np.ndarray:
    """For one episode: the coefficient at the first step and wherever the label changes, and 1 elsewhere."""
    return np.where(np.diff(teacher_actions, prepend=-1) != 0, coefficient, 1).astype(np.float32)


def policy_gradient_loss(logits: Tensor, actions: Tensor, advantages: Tensor) -> Tensor:
    """−Σ log π(a) · stopgrad(advantage)."""
    return (functional.cross_entropy(logits, actions, reduction="none") * advantages.detach()).sum()


def clipped_policy_loss(ratios: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """PPO's −Σ min(r · A, clamp(r, 1 − ε, 1 + ε) · A)."""
    return -torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages).sum()


def divergence(anchor_logits: Tensor, logits: Tensor) -> Tensor:
    """Σ KL(anchor ‖ π). Both must mask the same actions."""
    anchor = anchor_logits.log_softmax(dim=-1)
    return (anchor.exp() * (anchor - logits.log_softmax(dim=-1)).masked_fill(logits.isneginf(), 0)).sum()


def value_loss(values: Tensor, returns: Tensor) -> Tensor:
    """Σ ½ (G − V)²."""
    return 0.5 * (returns - values).square().sum()


def entropy(logits: Tensor) -> Tensor:
    """−Σ π log π, over the steps and the unmasked actions."""
    log_probs = logits.log_softmax(dim=-1)
    return -(log_probs.exp() * log_probs.masked_fill(logits.isneginf(), 0)).sum()


def discounted_returns(rewards: np.ndarray, tail: float, discount: float) -> np.ndarray:
    """Gₜ = rₜ + γ·Gₜ₊₁, where `tail` is the value of what follows the last step."""
    returns = np.empty_like(rewards)
    for t in reversed(range(len(rewards))):
        returns[t] = tail = rewards[t] + discount * tail
    return returns


def generalised_advantages(rewards: np.ndarray, values: np.ndarray, discount: float, decay: float) -> np.ndarray:
    """GAE: Σₖ (γλ)ᵏ δₜ₊ₖ. `values` has one more than `rewards` only if the episode could have gone on."""
    following = np.append(values[1:], np.float32(0))[: len(rewards)]
    return discounted_returns(rewards + discount * following - values[: len(rewards)], 0.0, discount * decay)
