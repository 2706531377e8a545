"""Local details: finding them, matching them against a gallery, and weighing what matches."""
