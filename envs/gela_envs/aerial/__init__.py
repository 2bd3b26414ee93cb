"""AerialVLN: flying a drone through a city by an instruction."""
