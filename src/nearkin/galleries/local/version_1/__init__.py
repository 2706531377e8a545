"""Galleries of format version 1: a LanceDB table, an index, and a manifest that committed both.

They are only read here. Answers come from the index. The table, which takes lancedb, has the
thumbnails and the uploads.
"""
