"""The grids that come with simlog, as TOML files."""
