"""`reco similar`: scan, exchange, index, compare."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from reco.config.similar import Similar
from reco.engine.dry_run import print_projection
from reco.engine.partition_plan import catalogue_bytes
from reco.engine.runner import Job, Outcome
from reco.engine.stages import Run
from reco.errors import InputError
from reco.inputs.columns import membership_columns, weight_columns
from reco.inputs.source import Input, open_input
from reco.inputs.tables import read_ids
from reco.jobs import keys
from reco.jobs.comparing import CompareTask, compare_range
from reco.jobs.exchange import Exchange
from reco.jobs.filters import plan_filters
from reco.jobs.indexing import Census, Index, index
from reco.jobs.ranges import Range, plan_ranges, run_ranges
from reco.jobs.scan import Roles, Scan, scan
from reco.kernels.counting import Tuning
from reco.kernels.index import CELL, blank_cell
from reco.kernels.measures import Scorer
from reco.kernels.neighbours import Rules, number_neighbours
from reco.progress import say
from reco.storage import files, ids
from reco.storage.array_files import write_arrays
from reco.storage.manifest import Part
from reco.types import Array

_RESULT_COLUMNS = ("rank", "score", "common")


def similar_job(source: Any, settings: Similar) -> Job:
    recorded, also_reads = asdict(settings), []
    if settings.exclude:
        recorded["exclude"] = files.shown(files.absolute(settings.exclude))
        also_reads.append(_file_fingerprint(settings.exclude))
    columns = membership_columns(settings) + weight_columns(settings.weight_column)
    opener = partial(open_input, source, columns, settings)
    return Job("similar", recorded, opener, partial(_compute, settings), also_reads)


def _compute(settings: Similar, run: Run, source: Input) -> Outcome | None:
    catalogued, sharded = ("user", "item") if settings.of == "users" else ("item", "user")
    id_column = source.names[catalogued]
    if id_column in _RESULT_COLUMNS:
        raise InputError(
            f"The id column is called {id_column!r}, as a result column is. Rename it."
        )
    roles = Roles(catalogued, sharded, ("weight",) if settings.weight_column else ())
    scanned = scan(run, source, roles)
    id_type = scanned.id_types[catalogued]
    listed, excluded = _scope(settings, scanned.catalogue, id_type, id_column)
    exchange = Exchange(run, scanned)
    filters = plan_filters(run, exchange, settings)

    compare: Callable[[list[Range]], list[Part]]
    if settings.weight_column or settings.measure == "rp3beta":
        # Imported here, which spares the measures that only count a thirtieth of a second.
        from reco.jobs.sums.adding import bytes_for_lists
        from reco.jobs.sums.weighted_similar import compare_by_sums, weighted_index

        weighted = weighted_index(run, exchange, filters, scanned.id_types[sharded], settings)
        sizes, cells, census = weighted.sizes, weighted.cells, weighted.census
        compare = partial(compare_by_sums, run, settings, scanned, weighted, excluded, id_column)
        table_bytes = bytes_for_lists(weighted.shelves, run.plan.memory, run.workers.count)
        working = run.plan.memory
    else:
        built = index(exchange, filters, scanned.id_types[sharded])
        exchange.discard()
        sizes, cells, census = built.sizes, built.cells, built.census
        compare = partial(_compare_by_counts, run, settings, scanned, built, excluded, id_column)
        table_bytes = sum(shard.cells for shard in built.shards) * blank_cell(len(sizes)).nbytes
        working = _working_bytes(run, scanned)

    counts = _counts(settings, scanned, sizes, census)
    ranges = plan_ranges(run, scanned.catalogue, id_type, listed, cells * CELL, settings.top)
    if run.dry:
        print_projection(
            run, counts, len(ranges), table_bytes, census.busiest, settings.of, working
        )
        return None
    return Outcome(id_column, id_type, f"similar_{id_column}", counts, compare(ranges))


def _compare_by_counts(
    run: Run,
    settings: Similar,
    scanned: Scan,
    built: Index,
    excluded: Array,
    id_column: str,
    ranges: list[Range],
) -> list[Part]:
    top = min(settings.top, len(built.sizes))
    scorer = Scorer(
        settings.measure, built.census.users, settings.shrink, settings.alpha, settings.beta
    )
    rules = Rules(scorer, top, min(settings.min_common, 2**31 - 1), settings.min_score)
    arrays = {
        "keys": scanned.catalogue,
        "sizes": built.sizes,
        "cells": built.cells,
        "neighbours": number_neighbours(built.sizes, excluded, rules).astype(np.int32),
    }
    catalogue = write_arrays(run.uri("catalogue"), arrays)
    files.remove(
        table_folder := run.uri("table")
    )  # No checkpoint vouches for an earlier attempt's.
    tasks = [
        CompareTask(
            span,
            catalogue,
            built.shards,
            rules,
            Tuning(),
            _working_bytes(run, scanned),
            table_folder,
            id_column,
            ids.type_name(scanned.id_types[scanned.roles.catalogued]),
        )
        for span in ranges
    ]
    return run_ranges(run, "compare", compare_range, tasks, [span.cost for span in ranges])


def _working_bytes(run: Run, scanned: Scan) -> int:
    return run.plan.range_memory + catalogue_bytes(len(scanned.catalogue), scanned.catalogue.nbytes)


def _scope(settings: Similar, catalogue: Any, id_type: Any, id_column: str) -> tuple[slice, Array]:
    """Which catalogued ids get a list, and which may not be in one."""
    first, last = (
        None if text is None else ids.parse_key(text, id_type)
        for text in (settings.begin_at, settings.end_at)
    )
    if first is not None and last is not None and first > last:  # type: ignore[operator]
        order = "" if ids.is_numeric(id_type) else " These ids are text, and sort as text."
        raise InputError(
            f"--begin-at {settings.begin_at} comes after --end-at {settings.end_at}.{order}"
        )
    begin = 0 if first is None else keys.count_below(catalogue, first, or_equal=False)
    end = len(catalogue) if last is None else keys.count_below(catalogue, last, or_equal=True)
    excluded = np.zeros(len(catalogue), bool)
    if settings.exclude:
        excluded = keys.is_among(
            catalogue,
            read_ids(settings.exclude, id_type, lambda _: catalogue, settings.encoding, id_column),
        )
        say(f"Excluding {np.count_nonzero(excluded):,} of the input's ids as neighbours.")
    return slice(begin, end), excluded


def _counts(settings: Similar, scanned: Scan, sizes: Array, census: Census) -> dict[str, int]:
    causes, users = int(np.count_nonzero(sizes)), census.users
    return {
        "rows_read": scanned.rows + scanned.skipped,
        "rows_skipped": scanned.skipped,
        "rows_merged": census.repeats,
        "memberships": int(sizes.sum()),
        "users": causes if settings.of == "users" else users,
        "causes": users if settings.of == "users" else causes,
        "work": census.work,
    }


def _file_fingerprint(location: str) -> str:
    entries = files.list_files(files.absolute(location))
    if not entries:
        raise InputError(f"--exclude: {files.shown(location)} does not exist.")
    return f"{files.checksum(files.read(entry.uri) for entry in entries):08x}"
