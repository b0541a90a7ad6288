"""The stages of `reco fit`: hold rows out, make signals, train, and make the signals again."""

import json
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from reco.config.jobs import Fit
from reco.config.similar import Similar
from reco.engine.partition_plan import refuse_large_catalogue
from reco.engine.ranges import refuse_repeated_names
from reco.engine.runner import Job, Outcome, memberships_used
from reco.engine.stages import Run
from reco.evaluation import holdout
from reco.evaluation.sample import FEWEST_USERS, Survey, draw, survey
from reco.evaluation.validation import Validation, plan_validation
from reco.inputs.columns import LEFT, columns_of
from reco.inputs.source import Input, open_input
from reco.jobs.fit.signal_lists import LENGTH, MERGED_LENGTH, SignalLists, make_lists, shown_as
from reco.jobs.fit.training import AT, Verdict, plain, train
from reco.jobs.similar.job import build_index
from reco.matrix.index import Index, IndexSpec, index_rows
from reco.matrix.item_words import open_terms
from reco.matrix.rule_files import Rules
from reco.matrix.scan import Roles, Scan, scan
from reco.matrix.shuffle import Shard, ShardRows, Shuffle
from reco.matrix.stored_lists import StoredLists
from reco.matrix.user_matrix import Weighing
from reco.models.fitted import ABOUT, ITEMS, MODEL_VERSION, TREES
from reco.models.signals import feature_names
from reco.progress import answer, say
from reco.storage import files, ids, keys
from reco.storage.buffers import from_numpy
from reco.storage.manifest import File
from reco.types import Source

_MOST_USERS = 20_000
_ENOUGH_USERS = 500


def fit_job(source: Source, settings: Fit) -> Job:
    rules = Rules.open(settings)
    return Job(
        "fit",
        asdict(settings) | rules.recorded | {"of": "causes", "top": MERGED_LENGTH},
        partial(open_input, source, columns_of(settings), settings),
        partial(_compute, settings, rules),
        also_reads=rules.fingerprints,
        side_inputs=list(rules.files.values()),
    )


def _compute(settings: Fit, rules: Rules, run: Run, source: Input) -> Outcome | None:
    names = source.names["item"], f"similar_{source.names['item']}"
    values = tuple(role for role in source.names if role not in ("user", "item", "event"))
    scanned = scan(run, source, Roles("item", "user", values))
    if run.dry:
        answer(f"rows          {scanned.rows:,}", f"items         {len(scanned.catalogue):,}")
        return None
    scanned, given = _with_catalogue(run, scanned, settings, rules, names[0])

    if settings.seen and not settings.is_ordered:
        say("With no --time-column or --order-column, nothing shows what users take again.")
    shuffle = Shuffle(run, scanned)
    validation, found = _choose_validation(shuffle, settings)
    sample, earlier = [], None
    if found.users >= FEWEST_USERS:
        validation = replace(validation, users=min(_MOST_USERS / found.users, 1))
        sample = draw(shuffle, validation, validation.users, found.newest)
        earlier = _index(shuffle, validation, "train-index")
    index = _index(shuffle, None, "index")

    verdict = None
    if earlier:
        trial = run.within("held-out")
        made = SignalLists.of(
            trial, earlier, settings, min(found.newest, scanned.newest or 0), given
        )
        signals = made.stored(trial, settings.is_ordered)
        verdict = train(run, signals, sample, settings.excludes_seen, validation.repeats)
    made = SignalLists.of(run.within("all-rows"), index, settings, scanned.newest or 0, given)
    refuse_repeated_names(*names, *made.lists)
    verdict = verdict or plain(feature_names(made.lists, made.popularity, settings.is_ordered))
    parts = made.write(run, names)

    about = {
        "version": MODEL_VERSION,
        "signals": list(made.lists),
        "popularity": list(made.popularity),
        "is_ordered": settings.is_ordered,
        "ranker": {
            name: getattr(verdict.ranker, name) for name in ("feature", "scales", "weights")
        },
        "validation": _figures(verdict, validation),
    }
    written = _stage(run, about, verdict, made, names[0])
    counts = index.counts() | rules.counts(index.item_type, names[0])
    used = memberships_used(counts, source.names)
    return Outcome(names[0], index.item_type, names[1], counts, parts, used, other_files=written)


def _with_catalogue(
    run: Run, scanned: Scan, settings: Fit, rules: Rules, heading: str
) -> tuple[Scan, dict[str, StoredLists]]:
    """The scan with the items of `--items` too, and the signal `content` if there is one."""
    if not settings.items:
        return scanned, {}
    own_type = scanned.id_types["item"]
    if not settings.features:
        catalogue = keys.union([scanned.catalogue, rules.ids(own_type, heading)])
        return replace(scanned, catalogue=catalogue), {}
    # This refuses a catalogue whose ids are not the log's.
    rules.values(
        settings.features[0], "--features", scanned.catalogue, own_type, heading, spelled=False
    )
    content = Similar(
        measure="content",
        features=settings.features,
        top=LENGTH,
        item_column=settings.items_id,
        encoding=settings.items_encoding or settings.encoding,
        text_ids=settings.text_ids,
    )
    run = shown_as(run, "content")
    with rules.unchanged():
        terms = scan(
            run, open_terms(rules.sources["items"], content, heading), Roles("item", "user")
        )
        id_type = {"item": ids.common_type([own_type, terms.id_types["item"]])}
        scanned, terms = (each.retyped(each.id_types | id_type) for each in (scanned, terms))
        catalogue = keys.union([scanned.catalogue, terms.catalogue])
        refuse_large_catalogue(run.workers, len(catalogue), catalogue.nbytes, scanned.rows)
        index = build_index(run, replace(terms, catalogue=catalogue), content, len(terms.catalogue))
    return replace(scanned, catalogue=catalogue), {"content": make_lists(run, index, content)}


def _choose_validation(shuffle: Shuffle, settings: Fit) -> tuple[Validation, Survey]:
    """As the model will be used: on what comes later, or else on what is missing at random."""
    plain = plan_validation(shuffle, 0, by_time=bool(settings.time_column))
    plain = replace(plain, half_lives=(), repeats=bool(settings.seen) and settings.is_ordered)
    choices = [] if settings.order_column else [plain]
    if settings.is_ordered:  # Sessions hardly span a moment, so they give their last steps.
        choices += [replace(plain, last_step=True), Validation(plain.seed)]
    surveyed: list[tuple[Validation, Survey]] = []
    for number, validation in enumerate(choices):
        surveyed.append((validation, survey(shuffle, validation, f"hold-out-{number}")))
        if surveyed[-1][1].users >= (FEWEST_USERS if validation.last_step else _ENOUGH_USERS):
            break
    return max(surveyed, key=lambda each: each[1].users)


def _index(shuffle: Shuffle, validation: Validation | None, name: str) -> Index:
    shuffle.choose_rows = partial(_scoring_rows, validation)
    spec = IndexSpec(by_user=True, by_item=True, weighing=Weighing(keeps_rows=True))
    return index_rows(shuffle, spec, name)


def _scoring_rows(validation: Validation | None, shard: Shard, rows: ShardRows) -> ShardRows:
    """The rows that signals are made from. Weights only matter in a history."""
    kept = rows.values.get(LEFT, np.ones(len(rows.pairs), bool))
    if validation:
        kept = kept & (validation.sides(shard, rows) == holdout.TRAIN)
    return replace(rows, values={n: a for n, a in rows.values.items() if n == "time"}).where(kept)


def _figures(verdict: Verdict, validation: Validation) -> dict[str, object]:
    held_out = f"rows from {validation.as_split().get('test_since')}"
    if validation.last_step or validation.since is None:
        held_out = "each user's last step" if validation.last_step else "rows at random"
    figures = {"at": AT, "users": verdict.users, "held_out": held_out, "chosen": verdict.chosen}
    return figures | {"recall": verdict.recalls}


def _stage(
    run: Run, about: object, verdict: Verdict, made: SignalLists, heading: str
) -> list[File]:
    """Write the model's other files beside its staged parts."""
    columns = {heading: ids.from_keys(made.index.catalogue, made.index.item_type)}
    columns |= {f"users {name}": from_numpy(users) for name, users in made.popularity.items()}
    pq.write_table(pa.table(columns), items := pa.BufferOutputStream())
    contents = {ABOUT: json.dumps(about, indent=1).encode(), ITEMS: items.getvalue()}
    contents |= {TREES: verdict.ranker.trees} if verdict.ranker.trees else {}
    folder = files.parent(run.staged)
    stored = {
        path: files.write(files.join(folder, path), [each]) for path, each in contents.items()
    }
    return [File(path, file.size, file.crc32) for path, file in stored.items()]
