"""Using a trained model: embedding images, and storing the vectors."""
