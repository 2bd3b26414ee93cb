"""AirSim's protocol, from both ends."""
