"""What `gela doctor` checks."""
