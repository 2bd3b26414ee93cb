"""Pre-training's proxy tasks: HAMT's six, and GELA's seventh."""
