"""One self-contained HTML page about runs and result files."""
