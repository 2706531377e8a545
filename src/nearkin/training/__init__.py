"""The one training loop, with its steps, events and checkpoints."""
