"""The walking world that every indoor task shares: its compiled loops, teachers, rewards, metrics and options."""
