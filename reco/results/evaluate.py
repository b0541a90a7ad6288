"""`reco evaluate`: open a result's lists, its input and the test rows, and have them measured."""

from dataclasses import replace

from reco.config.inspecting import Evaluate, Resources
from reco.config.reading import TextFormat
from reco.errors import InputError
from reco.evaluation.evaluate import Evaluation, Figures, evaluate
from reco.evaluation.stages import Rules
from reco.inputs.columns import Column, columns_of
from reco.inputs.rows import Rows
from reco.inputs.source import Input, open_input
from reco.progress import warn
from reco.results.lists import Lists
from reco.results.recorded_input import CHANGED, InputGone, has_changed, options_of, reopen
from reco.storage import files
from reco.types import Source


def evaluate_result(
    lists: Lists, test: Source, source: Source | None, settings: Evaluate, resources: Resources
) -> Figures:
    kind, at = lists.kind, settings.at or lists.full_length
    test_rows = _open_test(lists, test, settings)
    if at > lists.full_length:
        warn(
            f"--at {at} is past the lists' full length of {lists.full_length}. The rest are misses."
        )
    opened, train = _open_lists(lists), _open_train(lists, source)
    evaluation = Evaluation(
        lists=opened,
        test=test_rows,
        train=train,
        at=at,
        rules=Rules(kind.lists_its_own_kind, kind.predicts_input_rows, kind.excludes_seen),
        listed_role=kind.listed.role,
        # Imported lists know only the ids that they name, which would make any coverage look full.
        listable=None if train and not kind.has_input else kind.listed.population,
    )
    return evaluate(evaluation, resources.execution(lists.folder.uri))


def _open_lists(lists: Lists) -> Input | None:
    """The parts as an input, so that tasks read them in batches."""
    folder, manifest = lists.folder, lists.manifest
    parts = [part for part in manifest.parts if part.rows]
    for part in parts:
        if not files.is_intact(files.Stored(folder.part_uri(part), part.size, part.crc32)):
            folder.read_part(part)  # It raises, and says whether the part is damaged or replaced.
    columns = [
        Column("user", "id", manifest.id_column, None, None, "OUT", digits_are_a_name=True),
        Column("item", "id", manifest.neighbour_column, None, None, "OUT", digits_are_a_name=True),
        Column("rank", "weight", "rank", None, None, "OUT"),
    ]
    return open_input(list(map(folder.part_uri, parts)), columns, TextFormat()) if parts else None


def _open_train(lists: Lists, source: Source | None) -> Rows | None:
    try:
        rows = reopen(lists, source)
    except InputGone as error:
        warn(f"No most-popular baseline. {error}")
        return None
    if has_changed(lists, rows):
        warn(CHANGED)
    return rows


def _open_test(lists: Lists, source: Source, settings: Evaluate) -> Input:
    try:
        return open_input(source, _test_columns(lists, settings), settings)
    except InputError as error:
        if lists.kind.predicts_input_rows:
            raise
        raise InputError(
            f"{error} This result lists similar {lists.kind.listed.nouns}, so its test rows are "
            "pairs of those. To measure it against held-out memberships, evaluate the result of "
            "`reco recommend TRAIN --lists THIS_RESULT`."
        ) from None


def _test_columns(lists: Lists, settings: Evaluate) -> list[Column]:
    """Unless they are chosen, they are named or placed as in the job's own input."""
    names = lists.manifest.id_column, lists.manifest.neighbour_column
    jobs_own = columns_of(options_of(lists))[:2]
    columns = []
    for column, name, own in zip(columns_of(settings)[:2], names, jobs_own, strict=True):
        if not lists.kind.predicts_input_rows:
            # No position: a file of memberships without a header must not pass for pairs.
            columns.append(replace(column, default_name=name, default_position=None))
        elif own.default_name is None:  # Edges, whose columns the result does not name.
            columns.append(replace(column, chosen=column.chosen or own.chosen, default_name=None))
        else:
            position = own.chosen_position or column.default_position
            columns.append(replace(column, default_name=name, default_position=position))
    return columns
