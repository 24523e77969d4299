"""What feeds datasets to PyTorch."""
