"""Policies for the air, and what they see with."""
