"""Objects that an indoor agent can see and name, as in REVERIE."""
