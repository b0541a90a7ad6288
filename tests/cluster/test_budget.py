import re

import pytest

from reco import InputError
from reco.cluster import budget
from reco.cluster.local import local_workers
from reco.engine.partition_plan import refuse_large_catalogue
from reco.units import parse_bytes


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(budget, "cores", lambda: 8)


def least_named(refusal):
    return parse_bytes(re.search(r"at least --memory ([\d.]+\w+)", str(refusal.value))[1])


@pytest.mark.parametrize(("workers", "large"), [(None, True), (None, False), (3, False)])
def test_a_refusal_names_a_budget_that_is_accepted_and_nearly_the_least(workers, large):
    with pytest.raises(InputError, match="--memory 100MB is too small") as refusal:
        budget.divide(100_000_000, workers, large=large)
    accepted = budget.divide(least_named(refusal), workers, large=large)
    assert accepted.workers == (workers or 1)
    assert accepted.task_memory >= budget.LEAST_TASK_MEMORY
    with pytest.raises(InputError):
        budget.divide(int(least_named(refusal) * 0.9), workers, large=large)


@pytest.mark.parametrize("memory", ["450MB", "700MB", "1GB", "2500MB"])
def test_the_remedy_for_a_large_catalogue_is_accepted(memory):
    def check(memory, count):
        division = budget.divide(memory, count, large=False)
        with local_workers(division, start_cluster=False, node_cache=False) as workers:
            refuse_large_catalogue(workers, 9_000_000, 72_000_000, 10_000_000)
            return workers.count

    with pytest.raises(InputError, match="distinct ids") as refusal:
        check(parse_bytes(memory), None)
    count = int(re.search(r"with --workers (\d+)", str(refusal.value))[1])
    assert check(least_named(refusal), count) == count


@pytest.mark.parametrize(
    ("megabytes", "large", "workers", "cluster"),
    [
        (450, False, 1, False),
        (450, True, 1, False),
        (700, False, 2, False),
        (700, True, 1, True),
        (1000, False, 2, True),
        (100_000, False, 8, True),
    ],
)
def test_a_tight_budget_means_fewer_workers_or_no_cluster(megabytes, large, workers, cluster):
    total = megabytes * 10**6
    assert budget.divide(total, None, large=large) == budget.Budget(total, workers, cluster)


def test_a_number_of_workers_that_was_asked_for_is_never_lowered():
    with pytest.raises(InputError, match=r"too small for 8 workers.*or use --workers 2"):
        budget.divide(10**9, 8, large=True)


def test_the_default_is_a_share_of_what_is_free(monkeypatch):
    monkeypatch.setattr(budget, "free_memory", lambda: 4 * 10**9)
    divided = budget.divide(None, 2, large=True)
    assert divided.total == 3 * 10**9
    assert 2 * divided.task_memory < divided.total - budget.CATALOGUE
