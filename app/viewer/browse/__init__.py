"""Reading runs, datasets and models for display. Nothing here knows of HTTP."""
