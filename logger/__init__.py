"""Recording, storing, reading and exporting runs, and building datasets from them."""
