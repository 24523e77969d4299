"""Importing tables as people save them: CSV and its kin, workbooks and Parquet."""
