"""Writing runs to files for other tools."""
