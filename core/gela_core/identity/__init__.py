"""Identity is content: digests of files and of code, and the record of what made a run."""
