"""The stages of `reco tune`: scan, hold rows out, index the rest once, and run rounds of trials."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from reco.config.execution import Execution
from reco.config.tune import Tune
from reco.engine.runner import temporary_run
from reco.engine.stages import Run
from reco.errors import InputError
from reco.evaluation.sample import Sample, draw_sample
from reco.evaluation.validation import Validation, plan_validation
from reco.inputs.columns import columns_of
from reco.inputs.source import open_input
from reco.jobs.tune.scoring import Scores, stronger_baseline
from reco.jobs.tune.search import ROUNDS, Search, Trial
from reco.jobs.tune.trials import Trials
from reco.kernels.learned.regression import default_ridge
from reco.matrix.index import Index, IndexSpec, index_rows, plan_filters
from reco.matrix.scan import Roles, scan
from reco.matrix.shuffle import Shuffle
from reco.progress import say
from reco.types import Source
from reco.units import counted

Ranking = list[tuple[Trial, Scores]]


def tune(
    source: Source, settings: Tune, execution: Execution, given: Mapping[str, object]
) -> dict[str, Any]:
    """As `reco tune --json` prints it. `given` is the keywords that `settings` was made from."""
    opened = open_input(source, columns_of(settings), settings)
    values = tuple(role for role in ("weight", "time") if role in opened.names)
    with temporary_run(opened, execution) as run:
        scanned = scan(run, opened, Roles("item", "user", values))
        shuffle = Shuffle(run, scanned)
        validation = plan_validation(shuffle, settings.seed, by_time=bool(settings.time_column))
        validation = replace(validation, last_step=bool(settings.order_column))
        sample = draw_sample(shuffle, validation)
        name, baseline = stronger_baseline(shuffle, validation, sample, settings.at)
        shuffle.choose_rows = validation.train_pairs
        filters = plan_filters(shuffle, settings.min_members, settings.max_memberships)
        index = index_rows(shuffle, IndexSpec(by_item=True, filters=filters))
        _refuse_no_pairs(index, settings)
        ranking = _search(run, index, validation, sample, settings.at)

    winner, best = ranking[0]
    if baseline.recall >= best.recall:
        say(f"No setting beats the best sellers ({name}). Try `reco fit`, or `reco popular`.")
    for_similar, for_recommend = settings.passed_on(given)
    return {
        "best": winner.lists.keywords() | for_similar,
        "recommend": winner.recommend_keywords() | for_recommend,
        "table": [
            {"similar": trial.lists.keywords(), "recommend": trial.recommend_keywords()}
            | scores.figures(best)
            for trial, scores in ranking
        ],
        "baseline": baseline.figures(best) | {"name": name},
        "at": settings.at,
        "split": validation.as_split(),
        "users": len(sample.train),
        "eligible_users": sample.eligible,
    }


def _search(run: Run, index: Index, validation: Validation, sample: Sample, at: int) -> Ranking:
    """Every trial, by recall and then NDCG. A tie goes to the earlier, which is the plainer."""
    items = int(np.count_nonzero(index.sizes))
    search = Search(default_ridge(index.sizes), validation.half_lives, items)
    runner = Trials(run, index, sample, at)
    ranking: Ranking = []
    trials = search.first_round()
    for number in range(1, ROUNDS + 1):
        name = f"round {number} ({counted(len(trials), 'setting')})"
        ranking += runner.run_round(name, trials).items()
        ranking.sort(key=lambda row: (-row[1].recall, -row[1].ndcg))
        if not ranking[0][1].recall:
            raise InputError(
                f"No measure foresaw any validation row of the {len(sample.train):,} users, so "
                "there is nothing to choose by. Give more rows, or check --item-column."
            )
        if not (trials := search.next_round([(trial, s.recall) for trial, s in ranking])):
            break
    return ranking


def _refuse_no_pairs(index: Index, settings: Tune) -> None:
    if not index.user_cells.any():
        is_filtered = settings.min_members > 1 or settings.max_memberships
        remedy = "Loosen --min-members or --max-memberships." if is_filtered else "Give more rows."
        raise InputError(
            "The input is too small to tune on: once the validation rows are held out, no user "
            f"has two causes to make a list from. {remedy}"
        )
