"""Ranking a gallery's images for a query, by cosine and by details."""
