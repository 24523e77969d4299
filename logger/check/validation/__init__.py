"""What is wrong with a run: its timing, its values, and the relations between its channels."""
