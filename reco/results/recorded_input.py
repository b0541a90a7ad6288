"""Opening again the input that a result was made from."""

from typing import Any

from reco.config.options import pick
from reco.config.reading import MembershipFormat, TextFormat
from reco.errors import InputError
from reco.inputs.columns import Column, membership_columns
from reco.inputs.source import open_input
from reco.results.lists import Lists
from reco.results.rows import Rows

CHANGED = (
    "The input is not the one recorded in the result: it has changed, moved or been copied. "
    "Figures from it describe it as it is now."
)


class InputGone(InputError):
    """The result's own record does not lead to its input."""


def reopen(lists: Lists, source: Any = None) -> Rows:
    """A graph's edges run from `user` to `item`."""
    manifest = lists.manifest
    if source is None and not manifest.sources:
        raise InputGone("This result was made from a frame. Give that input again with --source.")
    try:
        input = open_input(
            manifest.sources if source is None else source,
            _columns(manifest.job, manifest.settings),
            pick(TextFormat, manifest.settings),
        )
    except InputError as error:
        if source is not None:
            raise
        raise InputGone(
            f"The result's input cannot be opened. {error} If it has moved, give it with --source."
        ) from None
    if manifest.job == "similar":
        return Rows(input, {listed_role(lists): lists.folder.id_type})
    types = {"user": lists.folder.id_type, "item": lists.listed_type}
    return Rows(input, types, with_reverses=bool(manifest.settings.get("undirected")))


def has_changed(lists: Lists, rows: Rows) -> bool:
    return rows.input.fingerprint != lists.manifest.input_fingerprint


def listed_role(lists: Lists) -> str:
    """The input's column that the lists' entries come from."""
    return "user" if lists.nouns[1] == "user" else "item"


def _columns(job: str, settings: dict[str, Any]) -> list[Column]:
    """All that the job read, since a frame's fingerprint covers just those."""
    if job == "suggest":
        columns = [
            Column("user", "id", settings.get("from_column"), None, 1, "--from-column"),
            Column("item", "id", settings.get("to_column"), None, 2, "--to-column"),
        ]
    else:
        columns = membership_columns(pick(MembershipFormat, settings))
    return [*columns, *optional_columns(settings)]


def optional_columns(settings: dict[str, Any]) -> list[Column]:
    """The weight, time and event columns, where they are chosen."""
    weight, time, event = (settings.get(f"{role}_column") for role in ("weight", "time", "event"))
    columns = [
        Column("weight", "weight", weight, None, None, "--weight-column"),
        Column("time", "time", time, None, None, "--time-column", settings.get("time_format")),
        Column("event", "text", event, None, None, "--event-column"),
    ]
    return [column for column in columns if column.chosen]
