"""Reading recordings into runs: one file or folder for each format."""
