"""Work in other processes: Ray, its actors, and what several learners exchange."""
