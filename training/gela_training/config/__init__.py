"""What decides a run: its config, the presets, and how both are recorded."""
