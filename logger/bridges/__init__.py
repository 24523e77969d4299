"""Live recording: one life cycle (`recording`), and the sources that it runs (`source`)."""
