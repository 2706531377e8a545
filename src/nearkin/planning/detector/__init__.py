"""The plan of `nearkin train-detector`."""
