"""The tasks that compare a batch's documents with earlier ones, decide which are dropped, and drop them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ...data.take import take_rows
from ...writer.lists import EXCERPTS, SIMILARITY, list_of_matches
from ...writer.staged_files import StagedRows, UnstagedRows
from ..base import Restager
from ._similar import choose
from .exact import ROW, places_in
from .exchange import IS_LEADER, Delivery, read_documents, side_tables_of
from .groups import KEPT, TEXT, TO_DECIDE, TO_TRY, UNSURE, find_matches
from .ranks import RANK, TRAIN_BIT, batches_of, read_ranked, rows_of, stretches
from .texts import excerpts_of

MATCHES, LINES = "_dedup_matches", "_dedup_lines"
_EARLIER, _CHOSEN = "earlier", "_dedup_chosen"
_EXCERPTS_IN_TABLE = 10


def compare_with_leaders(restager: Restager, deliveries: Sequence[Delivery], threshold: float) -> None:
    """Stages the lines that list the followers which match a leader, and the side tables of the other followers."""
    for delivery in deliveries:
        documents, _ = _with_sent(restager, delivery)
        follows = ~documents[IS_LEADER].to_numpy()
        matches = find_matches(documents, np.where(follows, TO_TRY, KEPT), threshold)
        follows[matches["row"]] = False
        tables = {LINES: _lines(documents, matches)}
        if follows.any():
            tables |= side_tables_of(take_rows(documents, np.flatnonzero(follows)))
        for name, table in tables.items():
            restager.stage(UnstagedRows(name, table, batch=delivery.documents.batch))
        restager.flush()


def compare_with_all(restager: Restager, deliveries: Sequence[Delivery], threshold: float) -> None:
    """Stages the matches of each batch, those that are held out apart, and for each the line that would list it."""
    for delivery in deliveries:
        documents, own_count = _with_sent(restager, delivery)
        fates, batch = np.where(documents[IS_LEADER].to_numpy(), KEPT, UNSURE), delivery.documents.batch
        fates[:own_count] = TO_DECIDE
        matches, ranks = find_matches(documents, fates, threshold), documents[RANK].to_numpy()
        later, earlier, lines = ranks[matches["row"]], ranks[matches["earlier"]], _lines(documents, matches)
        for stretch in stretches(later >> TRAIN_BIT):
            rank = (int(later[stretch.start] >> TRAIN_BIT), batch)
            pairs = pa.table({RANK: later[stretch], _EARLIER: earlier[stretch]})
            restager.stage(UnstagedRows(MATCHES, pairs, batch=batch, rank=rank))
            restager.stage(UnstagedRows(LINES, lines[stretch], batch=batch, rank=rank))
        restager.flush()


def _with_sent(restager: Restager, delivery: Delivery) -> tuple[pa.Table, int]:
    """Gives a batch's own documents followed by those that it was sent, and how many are its own."""
    own = read_documents(restager, delivery.documents, delivery.followers)
    if not delivery.sent:
        return own, own.num_rows
    others = pa.concat_tables(table for _, table in restager.read(delivery.sent))
    once = np.unique(others[RANK].to_numpy(), return_index=True)[1]
    return pa.concat_tables([own, others if len(once) == others.num_rows else take_rows(others, once)]), own.num_rows


def _lines(documents: pa.Table, matches: np.ndarray) -> pa.Table:
    places, rows = places_in(documents), rows_of(documents[RANK].to_numpy())
    lines = list_of_matches("duplicates", places.take(matches["row"]), places.take(matches["earlier"])).table
    more = {SIMILARITY: pa.array(matches["similarity"]), ROW: pa.array(rows[matches["row"]])}
    for name, column in (more | dict(zip(EXCERPTS, _excerpts(documents, matches), strict=True))).items():
        lines = lines.append_column(name, column)
    return lines


def _excerpts(documents: pa.Table, matches: np.ndarray) -> list[pa.Array]:
    """Gives both sides of the least similar matches, of those that are a document's first. The others get null."""
    firsts = np.unique(matches["row"], return_index=True)[1]
    shown = firsts[np.argsort(matches["similarity"][firsts], kind="stable")[:_EXCERPTS_IN_TABLE]]
    texts = documents[TEXT]
    pairs = [excerpts_of(texts[row].as_py(), texts[earlier].as_py()) for row, earlier, _ in matches[shown].tolist()]
    places = np.full(len(matches), -1)
    places[shown] = np.arange(len(shown))
    places_or_null = pa.array(places, mask=places < 0)
    return [pa.array([pair[side] for pair in pairs], pa.string()).take(places_or_null) for side in (0, 1)]


def decide(restager: Restager, matches: Sequence[StagedRows], row_counts: Sequence[int]) -> None:
    """Stages which of each table's matches drop a document. The tables are in the order of their documents' ranks."""
    starts = np.cumsum([0, *row_counts])
    dropped = np.zeros(starts[-1] // 8 + 1, np.uint8)
    for staged, table in restager.read(matches):
        ranks = table[RANK].to_numpy(), table[_EARLIER].to_numpy()
        later, earlier = (starts[batches_of(side)] + rows_of(side) for side in ranks)
        if (chosen := choose(later, earlier, dropped)).any():
            restager.stage(UnstagedRows(_CHOSEN, pa.table({_CHOSEN: chosen}), batch=staged.batch, rank=staged.rank))
            restager.flush()


#: Some lines, and unless all of them hold, the table that says which do.
Verdicts = tuple[StagedRows, StagedRows | None]


def drop_near_duplicates(restager: Restager, batches: Sequence[tuple[list[StagedRows], list[Verdicts]]]) -> None:
    for own_tables, verdicts in batches:
        parts = []
        for lines, chosen in verdicts:
            table = read_ranked(restager, lines)
            parts.append(table.filter(read_ranked(restager, chosen)[_CHOSEN]) if chosen else table)
        listed = pa.concat_tables(parts).sort_by(ROW)
        restager.stage(UnstagedRows("_duplicates", listed.drop_columns(ROW), rank=own_tables[0].rank))
        for staged, table in restager.read(own_tables):
            restager.keep(staged, table, ~np.isin(table[ROW].to_numpy(), listed[ROW].to_numpy()))
