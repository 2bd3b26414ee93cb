"""Importing the checkpoints that other projects released."""
