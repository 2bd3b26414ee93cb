"""One self-contained HTML page about runs and result files."""

from gela_training.report.entries import Entry, open_entry
from gela_training.report.page import write_report

__all__ = ["Entry", "open_entry", "write_report"]
