"""Where images are kept, and how they become pixels."""
