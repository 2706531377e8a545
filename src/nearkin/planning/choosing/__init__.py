"""Choosing the model of a run with labels, from the data and the time that there is."""
