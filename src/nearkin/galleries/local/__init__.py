"""A gallery in a folder: one SQLite database, and caches beside it."""
