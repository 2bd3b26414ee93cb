"""The verbs of live flights, simulators and the policy server."""
