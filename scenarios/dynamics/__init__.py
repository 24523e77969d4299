"""The vehicle model that the built-in simulator and the racing world share."""

VERSION = 1
"""Part of every run's id. Raise it with any change that alters what a cell gives."""
RATE_HZ = 100
"""Of controls and logged samples. Each period is integrated in several substeps."""
