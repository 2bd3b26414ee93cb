"""Scenes of real places: from a map's features to a city that the built-in renderer draws, and its signs."""
