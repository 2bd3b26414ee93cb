"""The verbs that make a policy or its inputs."""
