import re

import pytest

from reco import InputError
from reco.cluster import budget
from reco.cluster.capacity import cores, free_memory
from reco.units import parse_bytes


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr(budget, "cores", lambda: 8)


@pytest.mark.parametrize(("workers", "in_process"), [(None, True), (None, False), (3, False)])
def test_a_refusal_names_a_budget_that_is_accepted_and_nearly_the_least(workers, in_process):
    with pytest.raises(InputError, match="--memory 100MB is too small") as refusal:
        budget.divide(100_000_000, workers, in_process=in_process)
    least = parse_bytes(re.search(r"at least --memory ([\d.]+\w+)", str(refusal.value))[1])

    accepted = budget.divide(least, workers, in_process=in_process)
    assert accepted.workers == (workers or 1)
    assert accepted.task_memory >= budget.LEAST_TASK_MEMORY
    with pytest.raises(InputError):
        budget.divide(int(least * 0.9), workers, in_process=in_process)


def test_a_tight_budget_means_fewer_workers_unless_a_number_was_asked_for():
    assert budget.divide(10**11, None, in_process=False).workers == 8
    assert budget.divide(10**9, None, in_process=False).workers == 2
    with pytest.raises(InputError, match=r"too small for 8 workers.*or use --workers 2"):
        budget.divide(10**9, 8, in_process=False)


def test_the_default_is_a_share_of_what_is_free(monkeypatch):
    monkeypatch.setattr(budget, "free_memory", lambda: 4 * 10**9)
    divided = budget.divide(None, 2, in_process=False)
    assert divided.total == 3 * 10**9
    assert 2 * divided.task_memory < divided.total - budget.CATALOGUE


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step\n",
            "sys/fs/cgroup/job/step/memory.max": "max\n",
            "sys/fs/cgroup/job/memory.max": "1000\n",
            "sys/fs/cgroup/job/memory.current": "900\n",
            "sys/fs/cgroup/job/memory.stat": "anon 400\nactive_file 200\ninactive_file 300\n",
        },
        {
            "proc/self/cgroup": "2:cpu:/\n1:memory:/docker/unseen\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "900\n",
            "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 500\n",
        },
    ],
    ids=["cgroup 2", "cgroup 1"],
)
def test_a_containers_limit_counts_and_its_file_cache_is_free(tmp_path, files):
    assert free_memory(tmp_path) > 10**6
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert free_memory(tmp_path) == 600


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "1600000 100000"}, 8),
        ("3:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"}, 2),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 8),
    ],
)
def test_cores_heed_a_containers_quota(tmp_path, monkeypatch, membership, limits, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    texts = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in {"proc/self/cgroup": membership, **texts}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores(tmp_path) == expected
