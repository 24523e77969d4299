"""Merging the files of one drive into one run."""
