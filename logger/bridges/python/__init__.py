"""Recording from a user's own Python loop."""
