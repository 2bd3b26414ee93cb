"""Live flights: one episode in a running simulator, within limits, and recorded."""
