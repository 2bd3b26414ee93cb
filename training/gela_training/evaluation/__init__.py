"""Using a policy that is trained: scoring it, looking inside it, and loading it for a server."""
