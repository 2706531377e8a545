"""The embedding model and its file."""
