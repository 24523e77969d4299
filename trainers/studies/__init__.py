"""Studies that train many models and write a report."""
