"""Opening again the input that a result was made from."""

from collections.abc import Sequence

from reco.config.jobs import OPTIONS
from reco.config.options import pick
from reco.config.reading import MembershipFormat, TextFormat
from reco.config.similar import Similar
from reco.errors import InputError
from reco.inputs.columns import Column, columns_of
from reco.inputs.source import open_input
from reco.matrix.item_words import open_terms
from reco.matrix.keyed_rows import Rows
from reco.results.lists import Lists
from reco.types import Source

CHANGED = (
    "The input is not the one recorded in the result: it has changed, moved or been copied. "
    "Figures from it describe it as it is now."
)


class InputGone(InputError):
    """The result's own record does not lead to its input."""


def options_of(lists: Lists) -> TextFormat:
    """The job's options, as the record of its own group. Imported lists only name columns."""
    if not lists.kind.has_input:
        manifest, kind = lists.manifest, lists.kind
        names = {kind.listed.role: manifest.neighbour_column, kind.owner.role: manifest.id_column}
        return MembershipFormat(user_column=names.get("user"), item_column=names.get("item"))
    return pick(OPTIONS[lists.manifest.job], lists.manifest.settings)


def reopen(lists: Lists, source: Source | None = None, more: Sequence[Column] = ()) -> Rows:
    """The input, read with the job's own options, and any `more` columns in place of its own.

    `source` replaces the recorded location.
    """
    manifest, kind = lists.manifest, lists.kind
    if source is None and not kind.has_input:
        raise InputGone("These lists were imported. Give the rows behind them with --source.")
    if source is None and not manifest.sources:
        raise InputGone("This result was made from a frame. Give that input again with --source.")
    settings = options_of(lists)
    columns = {column.role: column for column in (*columns_of(settings), *more)}
    where = manifest.sources if source is None else source
    try:
        if isinstance(settings, Similar) and settings.features:
            input = open_terms(where, settings)
        else:
            input = open_input(where, list(columns.values()), settings)
    except InputError as error:
        if source is not None:
            raise
        raise InputGone(
            f"The result's input cannot be opened. {error} If it has moved, give it with --source."
        ) from None
    id_types = {kind.listed.role: lists.listed_type, kind.owner.role: lists.folder.id_type}
    return Rows(input, id_types, with_reverses=bool(manifest.settings.get("undirected")))


def has_changed(lists: Lists, rows: Rows) -> bool:
    return lists.kind.has_input and rows.input.fingerprint != lists.manifest.input_fingerprint
