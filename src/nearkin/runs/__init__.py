"""A planned run in its folder: starting or resuming it, its listeners, and its results."""
