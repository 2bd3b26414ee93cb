"""The ways in which a policy ties words to what it sees. Only `entity_landmark` is the GELA paper's."""
