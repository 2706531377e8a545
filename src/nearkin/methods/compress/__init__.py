"""Pruning, clustering and quantising a model, while it learns to give its original embeddings."""
