"""A gallery's tables, which lie in a schema of their own, and the row that holds its state."""

import json
from dataclasses import dataclass, field
from functools import lru_cache

from psycopg import errors

from nearkin.galleries.backend import State, StoredModel, Unavailable
from nearkin.galleries.postgres.failures import damaged, no_gallery, no_pgvector
from nearkin.galleries.postgres.session import Session
from nearkin.records import as_dict, from_dict

FORMAT_VERSION = 1

# Each table that grows with the images has an image's id in its key, and no foreign key, so a
# sharding extension can spread them all by that id. JSON is kept as ASCII text and users' other
# text as bytes: jsonb and text refuse some characters, and depend on the database's encoding.
_TABLES = """
CREATE TABLE state (format_version integer NOT NULL, header text NOT NULL, indexes text NOT NULL);

-- `occasion` stands for the group.
CREATE TABLE images (
    id bigint PRIMARY KEY, pile smallint NOT NULL, identity bigint NOT NULL,
    occasion bigint NOT NULL, entry bytea
);
CREATE INDEX images_by_identity ON images (identity);
CREATE INDEX images_in_piles ON images (pile) WHERE pile <> 0;

-- Models that can search each other's vectors share a `space`. A vector stays within its row,
-- beside all that filters ask about, since a join would double a filtered search's time. The
-- identity and the marks are XORed with the space, so that an index finds one space's rows.
CREATE TABLE vectors (
    space bigint, image bigint, is_enrolled boolean NOT NULL, identity bigint NOT NULL,
    marks bigint[] NOT NULL, vector {pgvector}.vector NOT NULL, PRIMARY KEY (space, image)
) WITH (toast_tuple_target = 8160);
CREATE INDEX vectors_by_identity ON vectors (identity);
CREATE INDEX vectors_by_mark ON vectors USING gin (marks) WITH (fastupdate = off);

CREATE TABLE attachments (
    image bigint, kind text, content bytea NOT NULL, PRIMARY KEY (image, kind)
);

-- `aside` counts its images in piles.
CREATE TABLE identities (
    id bigint PRIMARY KEY, label bytea NOT NULL, is_odd boolean NOT NULL,
    images bigint NOT NULL DEFAULT 0, aside bigint NOT NULL DEFAULT 0, record text, marks bigint[]
);
CREATE INDEX odd_identities ON identities (id) WHERE is_odd;
CREATE INDEX identities_by_mark ON identities USING gin (marks) WITH (fastupdate = off);

CREATE TABLE history (change bigint PRIMARY KEY, token text NOT NULL, event text NOT NULL);
CREATE TABLE memos (id bigint PRIMARY KEY, change bigint NOT NULL, content text NOT NULL);
CREATE INDEX memos_by_change ON memos (change);
CREATE TABLE memo_images (memo bigint, image bigint, PRIMARY KEY (memo, image));
CREATE INDEX memo_images_by_image ON memo_images (image);

-- One for each recent commit, by which a writer that lost its connection learns what happened.
CREATE TABLE receipts (commit bigint PRIMARY KEY, token text NOT NULL);

CREATE TABLE calibrations (model text PRIMARY KEY, content text NOT NULL);

-- Models, the detector and caches. `checksum` is of the whole file.
CREATE TABLE files (
    name text, part integer, is_cache boolean NOT NULL, checksum bigint NOT NULL,
    content bytea NOT NULL, PRIMARY KEY (name, part)
);

-- These do not compress.
ALTER TABLE attachments ALTER content SET STORAGE external;
ALTER TABLE files ALTER content SET STORAGE external;

-- The planner's statistics hold samples of a column, which erasing would not reach.
ALTER TABLE images ALTER entry SET STATISTICS 0;
ALTER TABLE vectors ALTER vector SET STATISTICS 0, ALTER marks SET STATISTICS 0;
ALTER TABLE attachments ALTER content SET STATISTICS 0;
ALTER TABLE identities ALTER label SET STATISTICS 0, ALTER record SET STATISTICS 0,
    ALTER marks SET STATISTICS 0;
ALTER TABLE memos ALTER content SET STATISTICS 0;
ALTER TABLE files ALTER content SET STATISTICS 0
"""

# Each statement has one index that is meant for it. Statistics lag behind a large change, and
# would often have the planner choose otherwise.
_SETTINGS = """
SET LOCAL search_path = "{schema}";
SET LOCAL enable_seqscan = off;
SET LOCAL enable_sort = off;
SET LOCAL jit = off;
SET LOCAL plan_cache_mode = force_generic_plan
"""
_READING = f"BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; {_SETTINGS}"
# A writer whose machine has gone must not keep the others waiting for hours.
_WRITING = f"""
BEGIN ISOLATION LEVEL READ COMMITTED; {_SETTINGS};
SET LOCAL tcp_keepalives_idle = 5;
SET LOCAL tcp_keepalives_interval = 2;
SET LOCAL tcp_keepalives_count = 5;
SELECT set_config('synchronous_commit', 'on', true)
WHERE current_setting('synchronous_commit') = 'off'
"""


@dataclass(frozen=True)
class HeldModel:
    """`space` is its key in the table of vectors."""

    model: StoredModel
    space: int


@dataclass(frozen=True)
class Header:
    """Attributes:
    models: by name. The current one, the `previous` one, and any that are staged.
    columns, fields: how many enrolled images, and how many records, have a value under each name.
    commits: so far. Unlike `state.change`, it counts those to the review queue.
    next_aside: the next negative id.
    """

    state: State
    models: dict[str, HeldModel] = field(default_factory=dict)
    previous: str | None = None
    columns: dict[str, int] = field(default_factory=dict)
    fields: dict[str, int] = field(default_factory=dict)
    commits: int = 0
    next_aside: int = -2
    next_space: int = 0
    next_memo: int = 0

    @property
    def current(self) -> HeldModel:
        return self.models[self.state.model.name]


@dataclass(frozen=True)
class Cells:
    """What was measured of the index of one space.

    Attributes:
        rows: how many vectors its `count` cells were fitted to.
        probes: how many of them a query opens.
        usual_cosine: few queries have a tenth neighbour that is further than this.
    """

    name: str
    rows: int
    count: int
    probes: int
    usual_cosine: float = -1.0


Indexes = dict[int, Cells]  # by space
Head = tuple[Header, Indexes]


def begin_reading(session: Session) -> Head:
    return _head(session, _READING, "")


def begin_writing(session: Session) -> Head:
    """It waits for the writer before, since each locks the row of the state."""
    return _head(session, _WRITING, "FOR UPDATE")


def begin_writing_if_free(session: Session) -> Head:
    return _head(session, _WRITING, "FOR UPDATE NOWAIT")


def begin_creating(session: Session) -> None:
    """An administrator may have made the empty schema, for a user who has no right to."""
    _install_pgvector(session)
    schema = session.address.schema
    session.script(_WRITING.format(schema=schema))
    if not session.run("SELECT FROM pg_namespace WHERE nspname = $1", schema):
        session.script(f'CREATE SCHEMA "{schema}"')
    session.script(_TABLES.format(pgvector=session.pgvector))
    session.run("INSERT INTO state VALUES ($1, '', '{}')", FORMAT_VERSION)


def tables_of(session: Session) -> set[str]:
    """Whatever the user's rights."""
    listed = "SELECT tablename::text FROM pg_tables WHERE schemaname = $1"
    return {name for (name,) in session.run(listed, session.address.schema)}


def write_header(session: Session, header: Header) -> None:
    session.run("UPDATE state SET header = $1", json.dumps(as_dict(header)))


def write_indexes(session: Session, indexes: Indexes) -> None:
    plain = {space: as_dict(cells) for space, cells in indexes.items()}
    session.run("UPDATE state SET indexes = $1", json.dumps(plain))


def _head(session: Session, beginning: str, locking: str) -> Head:
    address = session.address
    state = f'SELECT * FROM "{address.schema}".state {locking}'
    try:
        rows = session.script(f"{beginning.format(schema=address.schema)}; {state}")
    except Unavailable as error:
        if isinstance(error.__cause__, errors.UndefinedTable | errors.InvalidSchemaName):
            raise no_gallery(address) from None
        raise
    if len(rows) != 1:
        raise damaged(address, "the row of its state is gone")
    version, *texts = rows[0]
    if version > FORMAT_VERSION:
        raise Unavailable(
            f"{address} has schema version {version}, and this nearkin reads up to "
            f"{FORMAT_VERSION}. Upgrade nearkin."
        )
    try:
        return _parsed(*texts)
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(address, "its state cannot be read") from error


@lru_cache(8)
def _parsed(header: str, indexes: str) -> Head:
    cells = {int(space): from_dict(Cells, own) for space, own in json.loads(indexes).items()}
    return from_dict(Header, json.loads(header)), cells


def _install_pgvector(session: Session) -> None:
    try:
        session.script("CREATE EXTENSION IF NOT EXISTS vector")
    except Unavailable as error:
        cause = error.__cause__
        if isinstance(cause, errors.InsufficientPrivilege):
            raise no_pgvector(session.address, "this user may not create it") from None
        if isinstance(cause, errors.FeatureNotSupported | errors.UndefinedFile):
            raise no_pgvector(session.address, "the server does not have it") from None
        if not isinstance(cause, errors.UniqueViolation):  # another writer has just done it
            raise
