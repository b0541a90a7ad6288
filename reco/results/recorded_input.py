"""Opening again the input that a result was made from."""

from reco.config.jobs import OPTIONS
from reco.config.options import flag, pick
from reco.config.reading import TextFormat
from reco.config.recommend import Recommend
from reco.errors import InputError
from reco.inputs.columns import Column, columns_of, flag_column, verdict_column
from reco.inputs.rows import CHOSEN, SEEN, Rows
from reco.inputs.source import open_input
from reco.results.lists import Lists
from reco.types import Source

CHANGED = (
    "The input is not the one recorded in the result: it has changed, moved or been copied. "
    "Figures from it describe it as it is now."
)


class InputGone(InputError):
    """The result's own record does not lead to its input."""


def options_of(lists: Lists) -> TextFormat:
    """The job's options, as the record of its own group."""
    return pick(OPTIONS[lists.manifest.job], lists.manifest.settings)


def reopen(lists: Lists, source: Source | None = None, *, all_seen: bool = False) -> Rows:
    """The input, read with the job's own options. `source` replaces the recorded location.

    In `recommend`, a row that the filters leave out still counts as seen. `all_seen` keeps such
    rows, and marks the others as `CHOSEN`.
    """
    manifest, kind = lists.manifest, lists.kind
    if source is None and not manifest.sources:
        raise InputGone("This result was made from a frame. Give that input again with --source.")
    settings = options_of(lists)
    columns = [*columns_of(settings), *_flag_columns(settings)]
    if all_seen and isinstance(settings, Recommend):
        columns.append(verdict_column(CHOSEN))
    try:
        input = open_input(manifest.sources if source is None else source, columns, settings)
    except InputError as error:
        if source is not None:
            raise
        raise InputGone(
            f"The result's input cannot be opened. {error} If it has moved, give it with --source."
        ) from None
    id_types = {kind.listed.role: lists.listed_type, kind.owner.role: lists.folder.id_type}
    return Rows(input, id_types, with_reverses=bool(manifest.settings.get("undirected")))


def _flag_columns(settings: TextFormat) -> list[Column]:
    """One for each option that marks rows. A frame's fingerprint covers the columns they test."""
    given = {name: getattr(settings, name, None) for name in ("from_where", "to_where", SEEN)}
    return [
        flag_column(name, conditions, flag(name))
        for name, conditions in given.items()
        if conditions and conditions != ["none"]
    ]


def has_changed(lists: Lists, rows: Rows) -> bool:
    return rows.input.fingerprint != lists.manifest.input_fingerprint
