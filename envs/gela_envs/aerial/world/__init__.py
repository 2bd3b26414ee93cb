"""AerialVLN's world: its drones, cameras, options and scores."""
