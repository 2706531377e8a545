"""From files on disk to batches of augmented images."""
