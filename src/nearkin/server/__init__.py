"""A gallery over HTTP: its routes, who may use them, and the one page."""
