"""Writing a grid as the files that another simulator runs."""
