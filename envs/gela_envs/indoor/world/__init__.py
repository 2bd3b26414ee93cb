"""The walking world that every indoor task shares."""
