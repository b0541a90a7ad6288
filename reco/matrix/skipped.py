"""`--skip`: user-item pairs that are not to be listed, from a result or from any table."""

from collections.abc import Iterator
from dataclasses import dataclass

from reco.config.reading import TextFormat
from reco.engine.stages import Run
from reco.errors import InputError
from reco.inputs.columns import Column
from reco.inputs.source import EmptyInput, Piece, open_input
from reco.matrix.rule_files import Rules
from reco.matrix.side_files import possible_keys
from reco.matrix.side_inputs import Intake, take_in
from reco.matrix.tables import Columns
from reco.progress import say
from reco.storage import files, keys
from reco.storage.manifest import LISTS, MANIFEST
from reco.storage.result_folder import ResultFolder
from reco.types import IdType, Keys, Source

_BYTES_PER_ROW = 64
_COLUMNS = (
    "It needs the user in its first column and the item in its second, or columns that are named "
    "as the input's."
)


@dataclass(frozen=True)
class SkippedRows:
    """A `SidePiece`. A pair whose ids cannot be the job's names nothing, and is left out."""

    piece: Piece
    label = "reading --skip"

    @property
    def rows(self) -> int:
        return self.piece.estimated_rows

    def read(self, id_types: dict[str, IdType], batch_bytes: int) -> Iterator[tuple[Keys, Columns]]:
        for batch in self.piece.read(max(batch_bytes // _BYTES_PER_ROW, 1)):
            if batch.rows:
                users, rows = possible_keys(batch.arrays["user"], id_types["user"])
                items, rows = possible_keys(batch.arrays["item"].take(rows), id_types["item"])
                if batch.rows > 1 and not len(items):
                    raise InputError(f"The ids in --skip cannot be the input's. {_COLUMNS}")
                if len(items):
                    yield users.take(rows), {"item": items}


def skipped_pieces(source: Source, names: tuple[str, str], text: TextFormat) -> list[SkippedRows]:
    """A table's pairs are in the columns with the input's `names`, or else in its first two."""
    if isinstance(source, str) and files.exists(files.join(source, MANIFEST)):
        manifest = ResultFolder.open(source).manifest
        if manifest.similar_of or manifest.job not in ("recommend", "import"):
            raise InputError(f"--skip needs lists for users, and {files.shown(source)} has others.")
        source, names = files.join(source, LISTS), (manifest.id_column, manifest.neighbour_column)

    def pieces(user: str, item: str) -> list[SkippedRows]:
        columns = [
            Column(role, "id", name, None, None, "--skip")
            for role, name in (("user", user), ("item", item))
        ]
        try:
            opened = open_input(source, columns, text)
        except EmptyInput:  # As before the first email.
            return []
        say("--skip: read users from {user!r} and items from {item!r}.".format_map(opened.names))
        return list(map(SkippedRows, opened.pieces))

    try:
        return pieces(*names)
    except InputError:  # Any other fault comes up again.
        return pieces("1", "2")


def take_in_skipped(
    run: Run, rules: Rules, names: tuple[str, str], id_types: dict[str, IdType]
) -> Intake:
    """The pairs of `--skip` in the run's scratch. There are none if it was not given."""
    if "skip" not in rules.sources:
        return Intake(None, [], [])
    text = TextFormat(encoding=rules.settings.encoding, text_ids=rules.settings.text_ids)
    with rules.unchanged():
        return take_in(run, "skip", skipped_pieces(rules.sources["skip"], names, text), id_types)


def refuse_strangers(items: list[Keys], catalogue: Keys) -> None:
    if items and keys.is_among(keys.union(items), catalogue).mean() < 0.5:
        raise InputError(f"Most items in --skip are not the input's. {_COLUMNS}")
