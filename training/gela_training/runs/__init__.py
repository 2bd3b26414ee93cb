"""A run's folder, and what it shows while it trains."""
