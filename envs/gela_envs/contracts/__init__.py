"""What worlds and agents must offer, the one loop that runs them together, and what it records of an episode."""
