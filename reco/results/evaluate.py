"""`reco evaluate`: open a result's lists, its input and the test rows, and have them measured."""

from contextlib import suppress
from dataclasses import replace

from reco.config.commands import Evaluate, Resources
from reco.config.options import flag, pick
from reco.config.reading import RowFilter, TextFormat
from reco.config.rules import ListingRules
from reco.errors import InputError
from reco.evaluation.by_shard import Judging
from reco.evaluation.figures import Evaluation, Figures, evaluate
from reco.evaluation.streams import models_rows
from reco.inputs.columns import Column, columns_of
from reco.inputs.source import Input, open_input
from reco.matrix.keyed_rows import Rows
from reco.matrix.rule_files import Rules
from reco.progress import say, warn
from reco.results.lists import Lists
from reco.results.recorded_input import InputGone, has_changed, options_of, reopen
from reco.storage import files
from reco.storage.manifest import MANIFEST
from reco.storage.result_folder import ResultFolder
from reco.types import Source

_RULE_FILES = ("exclude", "items", "pin", "skip")


def evaluate_result(
    lists: Lists, test: Source, source: Source | None, settings: Evaluate, resources: Resources
) -> Figures:
    kind, length = lists.kind, lists.full_length
    if kind.owner.role == "group":
        raise InputError(
            "These lists belong to groups, and test rows to users. Evaluate the result of "
            "`reco recommend TRAIN --lists THIS_RESULT`."
        )
    if lists.manifest.job == "fit":
        raise InputError(
            "This is a model, and test rows are measured against users' lists. Evaluate the result "
            "of `reco recommend TRAIN --model MODEL`, with a model that was fitted on TRAIN alone."
        )
    at = settings.at or length
    if at > length and kind.has_input:
        raise InputError(
            f"--at {at} is past the lists' full length of {length}. Make them again with "
            f"--top {at}, or give --at {length}."
        )
    test_rows = _open_test(lists, test, settings)
    train, has_times = _open_train(lists, source, settings)
    flags = kind.lists_its_own_kind, kind.predicts_input_rows, kind.excludes_seen
    evaluation = Evaluation(
        lists=_open_lists(lists),
        test=test_rows,
        train=train,
        behind=_open_behind(lists, has_times),
        has_times=has_times,
        rules=_open_rules(lists, settings) if train else None,
        judging=Judging(at, min(at, length), settings.repeats, *flags),
        listed_role=kind.listed.role,
        # Imported lists know only the ids that they name, which would make any coverage look full.
        listable=None if train and not kind.has_input else kind.listed.population,
    )
    return evaluate(evaluation, resources.execution(lists.folder.uri))


def _open_lists(lists: Lists) -> Input:
    """The parts as an input, so that tasks read them in batches."""
    folder, manifest = lists.folder, lists.manifest
    parts = [part for part in manifest.parts if part.rows]
    if not parts:
        raise InputError(f"{files.shown(folder.uri)} has no lists to measure.")
    columns = [
        Column("user", "id", manifest.id_column, None, None, "OUT", digits_are_a_name=True),
        Column("item", "id", manifest.neighbour_column, None, None, "OUT", digits_are_a_name=True),
        Column("rank", "weight", "rank", None, None, "OUT"),
    ]
    return open_input(list(map(folder.part_uri, parts)), columns, TextFormat())


def _open_train(
    lists: Lists, source: Source | None, settings: Evaluate
) -> tuple[Rows | None, bool]:
    """The result's input, if it can be found, and whether its rows have times."""
    if lists.manifest.settings.get("features"):
        say("No baselines: the input is a catalogue, which has no best sellers.")
        return None, False
    try:
        rows = reopen(lists, source)
    except InputGone as error:
        if settings.repeats == "skip":
            raise InputError(f"--repeats skip needs the result's input. {error}") from None
        warn(f"No baselines. {error}")
        return None, False
    if source is None and has_changed(lists, rows):
        raise InputError(
            "The result's input has been written to or copied since, so the baselines might know "
            "more than the lists did. Make the result again or, if the rows that it used are "
            f"still the same, say so with --source {' --source '.join(lists.manifest.sources)}"
        )
    if lists.manifest.settings.get("time_column"):
        return rows, True
    if not settings.time_column:
        say("If the rows have times, add --time-column to compare with last week's best sellers.")
        return rows, False
    try:
        return reopen(lists, source, [c for c in columns_of(settings) if c.role == "time"]), True
    except InputError:
        if settings.since or settings.until:  # The column was given for the test file's sake.
            return rows, False
        raise


def _open_behind(lists: Lists, has_times: bool) -> Input | None:
    """The rows that the result's `--lists` or `--model` was made from, unless they are its own."""
    settings = lists.manifest.settings
    if not settings.get(name := "model" if settings.get("model") else "lists"):
        return None
    with suppress(InputError):
        behind = Lists(ResultFolder.open(settings[name]))
        if lists.manifest.built_on.get(name) in (None, behind.manifest.fingerprint):
            is_of_words = behind.manifest.settings.get("measure") == "content"
            if is_of_words or _rows_chosen(behind) == _rows_chosen(lists):
                return None
            if not has_changed(behind, rows := reopen(behind)):
                return models_rows(rows.input, behind.manifest.job == "similar", has_times)
    warn(
        f"Cannot check that --{name} was made without the test rows: it, or its input, has "
        "changed or is not at hand. If it saw them, these figures are too high."
    )
    return None


def _rows_chosen(lists: Lists) -> tuple[str, RowFilter]:
    return lists.manifest.input_fingerprint, pick(RowFilter, lists.manifest.settings)


def _open_rules(lists: Lists, settings: Evaluate) -> list[Rules] | None:
    """The result's own rules, and those of the lists that it added up. None if they are gone."""
    given = {name: file for name in _RULE_FILES if (file := getattr(settings, name))}
    rules, unused = [], set(given)
    try:
        if lists.skips_its_past and "skip" not in given:
            raise InputError("--skip named this result's earlier lists, which are gone.")
        for options in map(options_of, [lists, *_lists_behind(lists)]):
            if isinstance(options, ListingRules):
                again = {name: given[name] for name in given if vars(options).get(name)}
                rules.append(Rules.open(replace(options, **again)))
                unused -= set(again)
    except InputError as error:
        if given:
            raise
        warn(
            f"No baselines, since they could not follow the rules of the lists. {error} "
            "--exclude, --items, --pin and --skip give a rule's file again."
        )
        return None
    if unused:
        raise InputError(f"{flag(min(unused))}: the lists were made without one. Leave it out.")
    return rules


def _lists_behind(lists: Lists) -> list[Lists]:
    """The item lists that were added up. If they had no rules, they need not be there any more."""
    manifest = lists.manifest
    if manifest.settings.get("lists_of") != "causes" or manifest.settings.get("model"):
        return []
    location, made_with = manifest.settings["lists"], manifest.recipe.get("lists") or ()
    had_rules = any(name in made_with for name in _RULE_FILES)
    is_wanted = had_rules or files.exists(files.join(location, MANIFEST))
    return [Lists(ResultFolder.open(location))] if is_wanted else []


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
