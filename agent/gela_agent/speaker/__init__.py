"""A speaker, which learns to describe a route."""
