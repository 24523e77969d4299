"""Driving a grid in IPG CarMaker: its TestRuns and roads, and its command port."""
