"""Turning trajectories into an update, in micro-batches whose gradients add up to one large batch's."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from gela_agent import Policy
from gela_envs import Trajectory
from gela_sim_bridge import InputError
from gela_training.config import StageConfig
from gela_training.objectives import Objective


class Learner:
    """One stage's optimiser."""

    def __init__(self, policy: Policy, config: StageConfig, micro_batch_tokens: int) -> None:
        self._policy, self._config, self._budget = policy, config, micro_batch_tokens
        self._trained = {name: weight for name, weight in policy.named_parameters() if weight.requires_grad}
        self._optimiser = torch.optim.AdamW(self._trained.values(), weight_decay=config.weight_decay, fused=True)

    def backpropagate(self, objectives: Sequence[Objective]) -> dict[str, float]:
        """Leave the clipped gradient on the weights. Returns each loss, and the gradient's norm before clipping."""
        if not self._policy.training:
            self._policy.train()
        self._optimiser.zero_grad()
        totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=self._policy.device))
        for objective in objectives:
            for batch in self._micro_batches(objective.trajectories):
                losses = objective.losses(self._policy.replay(batch), batch)
                torch.stack(list(losses.values())).sum().backward()
                for name, loss in losses.items():
                    totals[f"loss/{name}"] += loss.detach()
        clipped = [weight for name, weight in self._trained.items() if not name.startswith("critic.")]
        totals["gradient_norm"] = torch.nn.utils.clip_grad_norm_(clipped, self._config.clip_norm)
        report = torch.stack(list(totals.values())).cpu()
        if not report.isfinite().all():
            raise FloatingPointError("The loss or its gradient is not finite. Lower the learning rate.")
        return dict(zip(totals, report.tolist(), strict=True))

    def apply(self, step: int) -> None:
        for group in self._optimiser.param_groups:
            group["lr"] = self._config.rate_at(step)
        self._optimiser.step()

    def state_dict(self) -> dict[str, Tensor]:
        """AdamW's moments, as flat tensors named after their weights."""
        return {
            f"optimiser.{name}.{moment}": value
            for name, weight in self._trained.items()
            for moment, value in self._optimiser.state.get(weight, {}).items()
        }

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        numbers = {name: number for number, name in enumerate(self._trained)}
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in tensors.items():
            name, _, moment = key.removeprefix("optimiser.").rpartition(".")
            state[numbers[name]][moment] = value
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": dict(state)})

    def _micro_batches(self, trajectories: Sequence[Trajectory]) -> Iterator[list[Trajectory]]:
        """Episodes of like size go together, which keeps attention's padding small. One is never split."""
        batch: list[Trajectory] = []
        used = 0
        for tokens, index in sorted((self._policy.tokens(each), index) for index, each in enumerate(trajectories)):
            if batch and used + tokens > self._budget:
                yield batch
                batch, used = [], 0
            batch.append(trajectories[index])
            used += tokens
        yield batch


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, number = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (number or "0").isdecimal()):
        raise InputError(f"Unknown device {name!r}. The choices are: auto, cpu, cuda, cuda:N.")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise InputError(f"PyTorch sees no GPU {name!r} here. Use --device cpu, or install a CUDA build.")
    return torch.device(name)
