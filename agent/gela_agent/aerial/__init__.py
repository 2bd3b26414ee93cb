"""Policies for the air."""
