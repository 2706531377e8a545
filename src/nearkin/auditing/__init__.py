"""Finding what is wrong with a data set, from its embeddings."""
