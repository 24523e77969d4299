"""Samples on disk: the journal and sealed Parquet. It knows nothing of channels."""
