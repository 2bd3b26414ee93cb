"""The map that an agent makes as it walks: the viewpoints that it has seen, and the edges of those it has visited."""
