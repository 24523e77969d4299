"""Runs on disk: the journal, sealed Parquet, recovery and the logs folder."""
