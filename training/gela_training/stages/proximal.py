"""PPO's objective, and the targets that an episode is given for it once, when it has been collected."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gela_agent import Decisions, Policy, losses
from gela_agent.devices import computing_in
from gela_envs import Trajectory
from gela_training.stages.objectives import Objective, Replay, critics_values

_REPLAYED_AT_ONCE = 32  # episodes; without gradients they need little memory


@dataclass(frozen=True)
class ClippedPolicy(Objective):
    """Averaged over steps, on a batch that is replayed `as_acted`.

    It reads the targets "advantage"; "return" if it trains a critic; and "anchor" if it has a `kl_weight`.
    """

    clip: float = 0.2
    temperature: float = 1.0  # that the episodes were sampled at
    entropy_weight: float = 0.0
    value_weight: float = 0.0
    kl_weight: float = 0.0

    def losses(self, replay: Replay) -> dict[str, Tensor]:
        sums = {"policy": losses.clipped_policy_loss(self.ratios(replay), replay.target("advantage"), self.clip)}
        if self.entropy_weight:
            sums["entropy"] = -self.entropy_weight * losses.entropy(self._logits(replay))
        if self.value_weight:
            values = replay.where_acted(critics_values(replay.decisions))
            sums["value"] = self.value_weight * losses.value_loss(values, replay.target("return"))
        if self.kl_weight:
            sums["kl"] = self.kl_weight * losses.divergence(replay.target("anchor"), replay.logits)
        return {name: total / replay.batch_steps for name, total in sums.items()}

    def ratios(self, replay: Replay) -> Tensor:
        """Of each action's chance now, to its chance under the weights that acted, however old those are."""
        now = -functional.cross_entropy(self._logits(replay), replay.target("action"), reduction="none")
        return (now - replay.joined([each.log_probs for each in replay.trajectories])).exp()

    def _logits(self, replay: Replay) -> Tensor:
        return replay.where_acted(replay.decisions.acting_logits) / self.temperature


def judged_by_critic(episodes: list[Trajectory], policy: Policy, discount: float, decay: float) -> list[Trajectory]:
    """With GAE as the "advantage", standardised over all their steps, and the critic's "return"."""
    values = _by_episode(episodes, map(critics_values, _replayed(policy, episodes)))
    pairs = list(zip(episodes, values, strict=True))
    raw = [losses.generalised_advantages(each.rewards, valued, discount, decay) for each, valued in pairs]
    mean, spread = (every := np.concatenate(raw)).mean(), every.std() + 1e-6
    return [
        _with_targets(each, {"advantage": (gained - mean) / spread, "return": gained + valued[: each.decisions]})
        for (each, valued), gained in zip(pairs, raw, strict=True)
    ]


def judged_in_groups(episodes: list[Trajectory]) -> list[Trajectory]:
    """Every step's "advantage" is its episode's total reward, less the mean of the tries at the same instruction.

    All are divided by one spread. Each group's own would make much of a group whose tries hardly differ.
    """
    totals, groups = np.array([each.rewards.sum() for each in episodes], float), defaultdict(list)
    for number, each in enumerate(episodes):
        groups[each.episode_id].append(number)
    for numbers in groups.values():
        totals[numbers] = (totals[numbers, None] - totals[numbers]).mean(axis=1)  # exactly 0 where all are alike
    advantages = totals / (totals.std() + 1e-6)
    return [
        _with_targets(each, {"advantage": np.full(each.decisions, advantage, np.float32)})
        for each, advantage in zip(episodes, advantages, strict=True)
    ]


def anchored(episodes: list[Trajectory], anchor: Policy) -> list[Trajectory]:
    """With that policy's logits as the "anchor"."""
    logits = _by_episode(episodes, (each.logits for each in _replayed(anchor, episodes)))
    return [
        _with_targets(each, {"anchor": rows[: each.decisions]}) for each, rows in zip(episodes, logits, strict=True)
    ]


def _replayed(policy: Policy, episodes: Sequence[Trajectory]) -> Iterator[Decisions]:
    policy.eval()
    for first in range(0, len(episodes), _REPLAYED_AT_ONCE):
        with torch.no_grad(), computing_in(policy.precision, policy.device):
            decisions = policy.replay(episodes[first : first + _REPLAYED_AT_ONCE])
        yield decisions.in_float32()


def _by_episode(episodes: Sequence[Trajectory], parts: Iterable[Tensor]) -> list[np.ndarray]:
    return np.split(torch.cat(list(parts)).cpu().numpy(), np.cumsum([each.states for each in episodes])[:-1])


def _with_targets(episode: Trajectory, targets: dict[str, np.ndarray]) -> Trajectory:
    return msgspec.structs.replace(episode, targets=episode.targets | targets)
