"""gela-nav's speed, beside what it replaces. Run `python -m benchmarks.speed --help`."""
