"""Reading all of a gallery. PostgreSQL checks its pages; this checks that the tables agree."""

from collections.abc import Iterator

import numpy as np

from nearkin.galleries.backend import Damage, Damaged
from nearkin.galleries.contents import parts_of
from nearkin.galleries.postgres.failures import damaged
from nearkin.galleries.postgres.indexing import built_names, is_due
from nearkin.galleries.postgres.view import PostgresView
from nearkin.galleries.storing import ENROLLED, PILE_NUMBERS


def check_tables(view: PostgresView) -> None:
    """Raises `Damaged` if they list more or less than the state counts."""
    state, run, space = view.state, view.session.run, view.space(view.state.model)
    piles = dict(run("SELECT pile, count(*) FROM images GROUP BY pile"))
    ((labels, members, changes),) = run(
        "SELECT count(*), coalesce(sum(images), 0), (SELECT count(*) FROM history) "
        "FROM identities WHERE images > 0"
    )
    counts = {
        "images": (piles.get(ENROLLED, 0), state.images),
        "vectors": (len(space.ids(space.whole)), state.images),
        "labels": (labels, state.labels),
        "images of labels": (members, state.images),
        "changes": (changes, state.change),
    }
    for pile, number in PILE_NUMBERS.items():
        counts[f"images under '{pile}'"] = piles.get(number, 0), getattr(state, pile)
    for what, (found, expected) in counts.items():
        if found != expected:
            problem = f"it lists {found:,} {what}, but counts {expected:,}"
            raise damaged(view.session.address, problem)


def damage_of(view: PostgresView) -> Iterator[Damage]:
    schema = view.session.address.schema
    try:
        check_tables(view)
        for held in view.header.models.values():
            view.model_file(held.model)
        view.detector_file()
        for _ in parts_of(view, np.concatenate([view.ids(), view.aside()])):
            pass
    except Damaged as error:
        yield Damage(schema, error.problem, error.advice)
        return
    cells = view.indexes.get(view.header.current.space)
    is_lost = cells and cells.name not in built_names(view.session, only_valid=True)
    if is_lost or is_due(view.header, view.indexes, view.header.current):
        problem = f"The index of {view.session.address} is missing or out of date."
        advice = (
            "Nothing is lost, and searches are only slower. `nearkin gallery reindex`, run by the "
            "owner of the tables, makes it again."
        )
        yield Damage(schema, problem, advice, is_harmless=True)
