"""Matterport3D's files and the tasks' annotations: reading, checking and compiling them."""
