"""The ZeroMQ link to a policy server: its messages, its keys and the light client."""
