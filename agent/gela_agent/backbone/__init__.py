"""What GELA is in every world: its layers, its network and its settings."""
