"""Building pgvector's IVFFlat index beside the readers and writers, and measuring its probes.

It takes new vectors by itself. Its cells are fitted again when the gallery has doubled.
"""

import math
import secrets
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from nearkin.galleries.labels import number_of
from nearkin.galleries.postgres import searching
from nearkin.galleries.postgres.schema import (
    Cells,
    Header,
    HeldModel,
    Indexes,
    begin_reading,
    begin_writing,
    write_indexes,
)
from nearkin.galleries.postgres.searching import NEIGHBOURS, Space
from nearkin.galleries.postgres.session import Session
from nearkin.progress import log
from nearkin.seeds import generator

_WIDEST = 4000  # pgvector indexes no wider vectors
_MOST_CELLS = 2000  # its k-means takes memory by their square
_SAMPLED_PER_CELL, _LEAST_SAMPLED = 50, 10_000  # as pgvector does
_SPARE_MEGABYTES = 64
_PLAYED = 300
_RECALL = 0.975
_UNUSUAL = 0.05  # the share of queries whose neighbours count as unusually far


def is_due(header: Header, indexes: Indexes, held: HeldModel) -> bool:
    rows, cells = header.state.images, indexes.get(held.space)
    if rows <= searching.MOST_EXACT or held.model.dim > _WIDEST:
        return False
    return cells is None or not cells.rows / 4 < rows < 2 * cells.rows


def has_leftovers(header: Header, indexes: Indexes) -> bool:
    return bool(indexes.keys() - {held.space for held in header.models.values()})


def built_names(session: Session, only_valid: bool = False) -> set[str]:
    found = session.run(
        "SELECT relname::text, indisvalid FROM pg_index JOIN pg_class ON oid = indexrelid "
        "WHERE indrelid = $1::text::regclass AND relname ~ '^cells_[0-9a-f]+$'",
        f'"{session.address.schema}".vectors',
    )
    return {name for name, is_valid in found if is_valid or not only_valid}


def build(session: Session, models: Iterable[HeldModel], anew: bool = False) -> None:
    """What is due of these. One process builds at a time, and others pass unless it is `anew`.

    Close the session afterwards: it holds a lock and settings.
    """
    schema = session.address.schema
    session.script(f'SET search_path = "{schema}"; SET statement_timeout = 0; SET lock_timeout = 0')
    if not session.run("SELECT pg_try_advisory_lock($1)", number_of(schema))[0][0]:
        if anew:
            log.warning("Another process is building the index at this moment.")
        return
    for held in models:
        header, indexes = begin_reading(session)
        space = Space(session, held.space, held.model.dim)
        needs_one = is_due(header, {} if anew else indexes, held)
        rows = len(space.ids(space.whole)) if needs_one else 0
        session.script("COMMIT")
        if rows > max(searching.MOST_EXACT, header.state.images / 2):  # or it is still being staged
            _build(space, rows, indexes.get(held.space))
        elif anew:
            _note(session, {held.space: None})
    _drop_all_but(session, _note(session, {}))


def _build(space: Space, rows: int, old: Cells | None) -> None:
    session, count = space.session, min(round(math.sqrt(rows)), _MOST_CELLS)
    log.info(f"Indexing {rows:,} vectors in {count:,} cells.")
    sampled = max(_SAMPLED_PER_CELL * count, _LEAST_SAMPLED)
    megabytes = (4 * (sampled + count) * (count + space.dim) >> 20) + _SPARE_MEGABYTES
    name = f"cells_{secrets.token_hex(4)}"
    if old and count > old.count:  # queries will meet the new index before it is measured
        _note(session, {space.number: replace(old, probes=old.probes * count // old.count + 1)})
    session.script(f"SET maintenance_work_mem = '{megabytes:d}MB'")
    session.script(
        f"CREATE INDEX CONCURRENTLY {name} ON vectors USING ivfflat "
        f"(({space.halved('vector')}) {session.pgvector}.halfvec_ip_ops) "
        f"WITH (lists = {count:d}) WHERE {space.whole}"
    )
    session.script(f"ALTER INDEX {name} ALTER COLUMN 1 SET STATISTICS 0")
    others = {
        number: cells for number, cells in _note(session, {}).items() if number != space.number
    }
    unmeasured = Cells(name, rows, count, count)
    _drop_all_but(session, others | {space.number: unmeasured})
    begin_reading(session)
    cells = _measured(space, unmeasured)
    session.script("COMMIT")
    _note(session, {space.number: cells})


def _measured(space: Space, cells: Cells) -> Cells:
    """Some vectors play queries. Each finds itself, which does not count."""
    ids = space.ids(space.whole)
    if len(ids) <= NEIGHBOURS:  # they have been removed meanwhile
        return cells
    played = generator("cells").permutation(ids)[:_PLAYED]
    queries = space.vectors(played)
    # By cosine and not by id, since copies of one vector tie.
    furthest = space.compare(queries, NEIGHBOURS + 1, ids).cosines[:, -1]
    missed = np.full(len(played), NEIGHBOURS)
    probes = 0
    while missed.mean() > (1 - _RECALL) * NEIGHBOURS and 2 * probes <= cells.count:
        probes += 1 + probes // 2
        for place in np.flatnonzero(missed):  # more cells lose nothing that fewer found
            found = space.probe(queries[place], NEIGHBOURS + 1, probes)
            reached = sum(cosine >= furthest[place] - 1e-5 for _, cosine in found)
            missed[place] = NEIGHBOURS + 1 - max(reached, 1)
    return replace(cells, probes=probes, usual_cosine=float(np.quantile(furthest, _UNUSUAL)))


def _note(session: Session, news: dict[int, Cells | None]) -> Indexes:
    """Returns all that then stand. Those of models that the gallery has dropped go."""
    header, indexes = begin_writing(session)
    spaces = {held.space for held in header.models.values()}
    kept = {space: cells for space, cells in (indexes | news).items() if cells and space in spaces}
    write_indexes(session, kept)
    session.script("COMMIT")
    return kept


def _drop_all_but(session: Session, kept: Indexes) -> None:
    """Also what a builder that was killed has left."""
    for name in built_names(session) - {cells.name for cells in kept.values()}:
        session.script(f"DROP INDEX CONCURRENTLY {name}")
