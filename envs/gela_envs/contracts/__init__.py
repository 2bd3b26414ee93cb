"""What every world and agent must offer, and the one loop that runs them together."""
