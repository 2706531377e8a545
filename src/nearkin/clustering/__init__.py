"""k-means, on any number of processes and on data larger than memory; and searching by cells."""
