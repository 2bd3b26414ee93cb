"""Flights along a map's streets: their routes, what they pass, directions for them, and labels for people's."""
