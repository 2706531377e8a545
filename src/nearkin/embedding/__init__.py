"""From images to vectors: opening a model, running it, and the folder that keeps the vectors."""
