"""Each aerial policy's forward pass for one flight, with a memory of nothing but tensors, as the export needs it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gela_agent.backbone.tokens import Packing, Tokens
from gela_agent.grounding.landmark_search import SearchState
from gela_agent.grounding.pointer import PointerState
from gela_agent.policies.drone.policy import AerialGela, FlightStates
from gela_agent.policies.drone.state import Log, counted
from gela_agent.policies.recurrent import CrossModalAttention, Seq2Seq, StepInputs
from gela_envs.aerial.actions import ACTIONS

Memory = dict[str, Tensor]


class SingleText(Packing):
    """The packing of one text, of a length that is not known until the graph runs. Its `lengths` say only "one"."""

    def __init__(self, rows: Tensor) -> None:
        super().__init__(np.ones(1, np.int64), rows.device)
        self.positions = torch.arange(rows.shape[0])

    @property
    def present(self) -> Tensor:
        return self.positions[None] >= 0

    def pad(self, packed: Tensor) -> Tensor:
        return packed[None]

    pad_for_attention = pad

    def unpad(self, padded: Tensor) -> Tensor:
        return padded[0].flatten(1)

    def reversed_rows(self) -> Tensor:
        return self.positions[-1] - self.positions

    def parts(self, count: int) -> Tensor:
        return count * self.positions // (self.positions[-1] + 1)

    def neighbours(self, reach: int) -> Tensor:
        return (self.positions[:, None] + torch.arange(-reach, reach + 1)).clamp(min=0).minimum(self.positions[-1])


class RecurrentFlight(nn.Module):
    by_word = ("text",)  # the parts of its memory that have a row for each word

    def __init__(self, policy: Seq2Seq | CrossModalAttention) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, ids: Tensor) -> Memory:
        """Returns the memory with which a flight begins."""
        text = self.policy.reader(self.policy.words(ids)[None])[0][0]
        return {"text": text, "state": torch.zeros(self.policy.GRUS, 1, self.policy.config.hidden)}

    def step(self, memory: Memory, action: Tensor, colour: Tensor, depth: Tensor, _: Tensor) -> tuple[Tensor, Memory]:
        text = memory["text"]
        inputs = StepInputs(text[None], SingleText(text).present, colour[None], depth[None], action[None])
        features, state = self.policy(inputs, memory["state"])
        return self.policy.action_head(features[0]), {"state": state}


class GelaFlight(nn.Module):
    by_word: tuple[str, ...] = ("text", "belief")

    def __init__(self, policy: AerialGela) -> None:
        super().__init__()
        self.policy = policy
        self.config = policy.config
        ids = np.arange(policy.interface.vocabulary_size)
        self._ends_clause = torch.tensor(np.isin(ids, policy.network.text.joining_ids))
        if self.config.text_encoder:
            self.pretrained = policy.network.text.meanings.encoder
            self._models_ids = torch.tensor(self.pretrained.vocabulary.as_the_models(ids))

    def forward(self, ids: Tensor) -> Memory:
        """Returns the memory with which a flight begins."""
        policy, network = self.policy, self.policy.network
        token_type = network.token_types.weight[0]
        words = network.text.encode(self._embedded(ids), ids, self._positions(ids), SingleText(ids), token_type)
        text = network.for_layers(words)
        log = Log.empty(policy.flight.history_tokens, policy.frames.mean_width)
        memory = {"text": text.values, "counters": torch.tensor(log.counters), "bank": torch.tensor(log.bank)}
        if policy.pointer:
            memory |= {name: torch.zeros(2, 1, self.config.hidden) for name in ("pointing", "searching")}
            memory["belief"] = policy.pointer.first_belief(text)[0]
        return memory

    def step(
        self, memory: Memory, action: Tensor, colour: Tensor, depth: Tensor, frame_mean: Tensor
    ) -> tuple[Tensor, Memory]:
        """`action` is (1,), the patches (1, 16, width) and `frame_mean` (1, width). It returns what has changed."""
        counters, odometry = counted(memory["counters"].split(1), action)
        states = self._states(memory, action, torch.stack(odometry, dim=1), torch.cat([colour, depth], dim=2))
        logits, _, search = self.policy(states)
        changed = {"counters": torch.cat(counters), "bank": self._remembered(memory["bank"], action, frame_mean)}
        if search:
            (after,) = search.after
            changed |= {"belief": search.belief[0], "pointing": after.pointer.recurrent, "searching": after.recurrent}
        return logits, changed

    def _states(self, memory: Memory, action: Tensor, odometry: Tensor, patches: Tensor) -> FlightStates:
        text = Tokens(memory["text"], SingleText(memory["text"]))
        search = SearchState(PointerState(memory.get("belief"), memory.get("pointing")), memory.get("searching"))
        return FlightStates(text, np.ones(1, np.int64), [search], patches, action, odometry, memory["bank"][None])

    def _positions(self, ids: Tensor) -> Tensor:
        if not self.config.clause_ends:
            return torch.arange(ids.shape[0])
        ends = self._ends_clause[ids]
        return functional.pad((~ends[1:] & ends[:-1]).long().cumsum(dim=0), (1, 0))

    def _embedded(self, ids: Tensor) -> Tensor:
        text = self.policy.network.text
        if not self.config.text_encoder:
            return text.words(ids)
        read = self.pretrained.model(input_ids=self._models_ids[ids][None]).last_hidden_state[0]
        return text.meanings.projected(read if text.meanings.tuned else read.half().float())  # as it is cached

    def _remembered(self, bank: Tensor, action: Tensor, frame_mean: Tensor) -> Tensor:
        """Returns the bank after a step, as `advance` leaves it."""
        step = torch.cat([functional.one_hot(action, ACTIONS), frame_mean], dim=1)
        pools = bank[self.config.recent_steps :]
        spans = torch.tensor(self.config.pooled_steps)[:, None]
        return torch.cat([step, bank[: self.config.recent_steps - 1], pools + (step - pools) / spans])


# A subclass may act otherwise, so it is not exported unless it is listed itself.
FLIGHTS: dict[type, Callable] = {AerialGela: GelaFlight, Seq2Seq: RecurrentFlight, CrossModalAttention: RecurrentFlight}
