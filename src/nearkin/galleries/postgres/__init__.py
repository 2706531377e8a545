"""A gallery in PostgreSQL, with pgvector. Only `address.py` works without psycopg."""
