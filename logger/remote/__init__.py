"""Copies of runs, datasets and models in object storage, through fsspec."""
