"""Reading runs for a person who looks: a quick listing, and plots of any size."""
