"""The indoor tasks. Each reads its own files, and gives its rules to the one walking world."""
