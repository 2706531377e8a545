"""Giving back the room that erased rows took."""

from dataclasses import replace

from nearkin.galleries.local.connection import Connection
from nearkin.galleries.local.header import read_header, write_header

_LEAST_WASTE = 1 << 24  # bytes


def pack_if_wasteful(connection: Connection) -> None:
    """Write the database anew once half of it is waste. For its writer, between transactions."""
    header = read_header(connection)
    ((page_bytes, pages, free),) = connection.run(
        "SELECT * FROM pragma_page_size, pragma_page_count, pragma_freelist_count"
    )
    if header.wasted + free * page_bytes < max(_LEAST_WASTE, pages * page_bytes / 2):
        return
    connection.run("VACUUM")
    connection.run("BEGIN IMMEDIATE")
    try:
        write_header(connection, replace(header, wasted=0))
        connection.run("COMMIT")
    finally:
        connection.roll_back()
