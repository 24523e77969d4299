"""What an exported table tells the import that reads it again."""

from simlog.schemas.channels import ACCELERATIONS

EXPORT_KEY = b"simlog.export"
"""In a Parquet file's metadata: whether the run is simulated, and its mapping, as JSON."""
GRAVITY = {name: f"{name}_gravity" for name in ACCELERATIONS}
"""CSV has no metadata, so a column of ones says that an acceleration includes gravity."""
