"""Pre-training: HAMT's six proxy tasks, and GELA's three grounding losses."""
