"""Which identity a photo shows, or that it is unknown."""
