"""Frozen pretrained models that prepare data. They need the `encoders` extra."""
