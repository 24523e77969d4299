"""Building and loading datasets."""
