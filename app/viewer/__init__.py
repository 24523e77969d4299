"""The page that `simlog view` serves."""
