"""Many runs at once, and what can be concluded from them: sweeps, comparisons and tables."""
