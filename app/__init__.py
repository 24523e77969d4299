"""Turn simulated and recorded driving into training sets."""
