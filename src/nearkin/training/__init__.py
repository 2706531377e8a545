"""The one training loop, with its checkpoints, validation and run folder."""
