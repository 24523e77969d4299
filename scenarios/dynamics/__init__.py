"""The vehicle model that the built-in simulator and the racing world share."""
