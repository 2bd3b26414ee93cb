"""Result files, metrics and the causes of failure, for any task."""
