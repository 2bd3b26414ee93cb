"""Teachers for the air, and the geometry that they steer by."""
