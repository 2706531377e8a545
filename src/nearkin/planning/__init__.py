"""From what the user asked, and what the data looks like, to one complete and checked plan."""
