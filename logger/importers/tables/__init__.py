"""Importing tables as people save them: delimited text, workbooks and Parquet."""
