"""The review queue: what a person should look at, and what their answers change."""
