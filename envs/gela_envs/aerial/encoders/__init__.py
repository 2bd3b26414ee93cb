"""The frame encoders that have no weights. They need no PyTorch, so an exported policy can use them."""

from gela_envs.aerial.encoders import histograms, regions

HANDCRAFTED_ENCODERS = {"histogram": histograms.encode, "regions": regions.encode}
