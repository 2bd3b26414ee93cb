"""A CPU attends to wide sequences one at a time, and to narrow ones padded together."""

import numpy as np
import pytest
import torch

from gela_agent import GelaConfig
from gela_agent.backbone import layers
from gela_agent.backbone.tokens import Packing, Tokens

CPU = torch.device("cpu")


@pytest.mark.slow
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_both_ways_give_the_same_outputs_and_gradients(monkeypatch, seed, biased):
    torch.manual_seed(seed)
    attention = layers.Attention(GelaConfig(hidden=16, heads=4), gated=True).double().eval()
    x, context = (
        Tokens(torch.randn(lengths.sum(), 16, dtype=torch.double, requires_grad=True), Packing(lengths, CPU))
        for lengths in np.random.default_rng(seed).integers(1, 9, (2, 5))
    )
    longest = x.packing.lengths.max(), context.packing.lengths.max()
    bias = torch.randn(5, 1, *longest, dtype=torch.double, requires_grad=True) if biased else None
    sources = [x.values, context.values, *attention.parameters(), *[bias] * biased]
    pull, results = torch.randn_like(x.values), []
    for width, other_way in ((16, "_padded"), (17, "_one_by_one")):
        with monkeypatch.context() as patch:
            patch.setattr(layers, "_CPU_UNPADDED_WIDTH", width)
            patch.setattr(attention, other_way, None)
            read = attention(x, context, bias).values
        results.append([read, *torch.autograd.grad(read, sources, pull)])
    torch.testing.assert_close(*results)
