"""AerialVLN's world: its drones, cameras, options, scores, result files and text observations."""
