"""`gela sim`: a built-in city behind AirSim's protocol."""
