"""Frozen encoders of frames, views and phrases. The pretrained ones need the `encoders` extra."""
