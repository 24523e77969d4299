"""What data means: channels, units, tags, mappings, manifests and errors."""
