"""The trainer and the learner."""
