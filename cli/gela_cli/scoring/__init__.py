"""The verbs that score policies and result files, and show the scores."""
