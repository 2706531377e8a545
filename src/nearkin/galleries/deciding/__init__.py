"""Which identity a photo shows, or that it is unknown: scores, the threshold, and details."""
