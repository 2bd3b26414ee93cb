"""The frame encoders that have no weights. They need no PyTorch, so an exported policy can use them."""
