"""A racing environment: a circuit, a bonnet camera, opponents and an expert. See `world.World`."""

VERSION = 1
"""Part of every run's id. Raise it with any change that alters a frame or a label."""
VIEW = "builtin-bonnet"
"""The tag `view` of its runs."""
WIDTH, HEIGHT = 320, 180
