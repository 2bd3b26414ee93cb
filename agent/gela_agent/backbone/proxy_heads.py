"""The layers that only pre-training uses."""

from torch import Tensor, nn, zeros
from torch.nn import functional

from gela_agent.backbone.config import GelaConfig
from gela_agent.backbone.layers import Head, gelu, layer_norm
from gela_agent.interface import Interface

_ALIGNMENT_WIDTH = 64


class WordHead(nn.Module):
    """BERT's, whose last layer is the word table."""

    def __init__(self, config: GelaConfig, vocabulary_size: int) -> None:
        super().__init__()
        self.dense, self.norm = nn.Linear(config.hidden, config.hidden), layer_norm(config)
        self.bias = nn.Parameter(zeros(vocabulary_size))

    def forward(self, x: Tensor, table: Tensor) -> Tensor:
        return functional.linear(self.norm(gelu(self.dense(x))), table, self.bias)


class ProxyHeads(nn.Module):
    def __init__(self, config: GelaConfig, interface: Interface) -> None:
        super().__init__()
        assert interface.proxy is not None
        if interface.eyes is None:
            self.mlm = WordHead(config, interface.vocabulary_size)
            self.itm, self.sar = Head(config, 1, dropout=False), Head(config, 3)
            self.sprel = Head(config, 2, inputs=2 * config.hidden)
        if interface.proxy.image_classes:
            self.mrc = Head(config, interface.proxy.image_classes, dropout=False)
        # Without position embeddings, EPP scores the words' outputs instead of their positions.
        self.epp = Head(config, interface.proxy.phrase_places if config.embeds_word_positions else config.hidden)
        self.lbp = Head(config, 4)
        self.elsa_views, self.elsa_words = (nn.Linear(config.hidden, _ALIGNMENT_WIDTH) for _ in range(2))
