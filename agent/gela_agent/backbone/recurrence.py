"""LSTMs over packed rows. They are run padded, since PyTorch's fused CPU kernel takes no packed sequence."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gela_agent.backbone.tokens import Packing, Tokens
from gela_agent.devices import in_float32


class Recurrence(nn.Module):
    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, hidden, batch_first=True)
        for name, bias in self.lstm.named_parameters():
            if name.startswith("bias"):
                nn.init.constant_(bias[hidden : 2 * hidden], 0.75)  # of the forget gate, so that it begins by keeping

    def forward(
        self, rows: Tensor, packing: Packing, before: Sequence[Tensor | None] = ()
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """Each sequence goes on from its state (2, 1, hidden), if it has one. Returns the outputs, and the states
        after as many steps as the longest has.
        """
        padded = packing.pad(rows.float())
        start = None
        if any(state is not None for state in before):
            fresh = padded.new_zeros(2, 1, self.lstm.hidden_size)
            start = torch.stack([fresh if state is None else state for state in before], dim=2).unbind()
        with in_float32(rows.device):
            outputs, after = self.lstm(padded, start)
        return packing.unpad(outputs), torch.stack(after).unbind(dim=2)


class BothWays(nn.Module):
    """What each word gathers from those before it, and from those after it."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.forwards, self.backwards = Recurrence(hidden, hidden), Recurrence(hidden, hidden)
        self.output = nn.Linear(2 * hidden, hidden)

    def forward(self, text: Tokens) -> Tensor:
        reverse = text.packing.reversed_rows()
        later, _ = self.backwards(text.values.index_select(0, reverse), text.packing)
        later = later.index_select(0, reverse)
        earlier, _ = self.forwards(text.values, text.packing)
        return self.output(torch.cat([earlier, later], dim=1))
