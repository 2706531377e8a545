"""A gallery over HTTP: its routes, their guard, and the one page."""
