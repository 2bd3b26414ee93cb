"""The task map2seq: people's directions through Manhattan, flown at street level."""
