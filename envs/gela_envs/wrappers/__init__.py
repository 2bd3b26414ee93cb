"""Wrappers, each of which makes one change to any world."""
