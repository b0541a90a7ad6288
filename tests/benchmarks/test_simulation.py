"""The recording at toy size, and the replay on cases that can be worked out by hand."""

import json
from dataclasses import asdict, astuple

import pytest

import reco
from reco.limits import Limits, use_limits
from tests.benchmarks import simulation
from tests.benchmarks.recording import Trace
from tests.benchmarks.simulation import Network, replay

NETWORK = Network(bytes_per_second=100, workers_per_machine=2)


def replayed(tasks, workers, network=NETWORK, **driver):
    """Seconds of (working, driver, transfers, stragglers) in a run of one stage."""
    stage = {"name": "only", "driver": asdict(Trace(**driver)), "tasks": list(map(asdict, tasks))}
    [outcome] = replay({"stages": [stage]}, workers, network)
    return pytest.approx(astuple(outcome)[1:])


def test_the_driver_and_a_long_task_hold_everyone_up():
    tasks = [Trace(5), Trace(1), Trace(1), Trace(1)]
    assert replayed(tasks, 4, seconds=2, read={"totals": [100, 1]}) == (2, 3, 0, 3)


def test_a_machines_workers_take_turns_on_its_link():
    tasks = [Trace(1, read={"file": [60, 3]}, written={"part": 40})] * 2
    assert replayed(tasks, 2) == (1, 0, 1.5, 0.5)
    assert replayed(tasks, 4) == (0.5, 0, 0.5, 1)
    assert replayed(tasks, 1, Network(100, seconds_per_request=0.25)) == (2, 0, 4, 0)


def test_the_node_cache_costs_each_machine_once():
    def task(joining):
        steps = dict.fromkeys("abcd", joining)
        return Trace(1, {"shard": [100, 1]}, cached={"shard": 100}, node_steps=steps)

    # On each of two machines: 2 s for its two workers to join, 1 s of it fetching, and two rounds.
    assert replayed([task(1)] + [task(0)] * 7, 4) == (3, 0, 1, 0)
    # The last step still follows the fetch.
    assert replayed([task(0.25)] + [task(0)] * 7, 4) == (2.25, 0, 1, 0)


def test_a_machine_does_not_fetch_what_it_wrote():
    writing, reading = Trace(1, kept=["shard"]), Trace(1, cached={"shard": 100})
    assert replayed([writing, reading], 1) == (2, 0, 0, 0)
    assert replayed([Trace(1), reading], 1) == (2, 0, 1, 0)


@pytest.mark.slow
def test_a_real_run_is_recorded_and_replayed(tmp_path, capsys):
    data, out, file = tmp_path / "data", tmp_path / "out", tmp_path / "run.json"
    reco.generate(data, scale=0.0001)
    with use_limits(Limits(least_rows=100)):
        job = ["similar", str(data), "-o", str(out), "--top=3", "--workers=2"]
        simulation.main(["record", "16", str(file), *job])
    stages = {stage["name"]: stage for stage in json.loads(file.read_text())["stages"]}
    ranges = stages["compare"]["tasks"]
    parts = [size for task in ranges for uri, size in task["written"].items() if "part-" in uri]
    assert len(parts) >= 16
    assert sorted(parts) == sorted(path.stat().st_size for path in (out / "lists").iterdir())
    read = {uri for task in stages["scan"]["tasks"] for uri in task["read"]}
    assert read == set(map(str, data.glob("*.parquet")))
    shards = {uri for task in stages["index"]["tasks"] for uri in task["written"]}
    shards &= {uri for task in stages["index"]["tasks"] for uri in task["kept"]}
    assert shards & {uri for task in ranges for uri in task["cached"]}
    assert all(task["seconds"] > 0 and task["node_steps"] for task in ranges)
    assert stages["compare"]["driver"]["read"]

    capsys.readouterr()
    simulation.main(["replay", str(file)])
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()[4:]]
    assert [row[0] for row in rows] == ["16", "64", "256"]
    for row in rows:
        assert sum(int(share.rstrip("%")) for share in row[3:]) == pytest.approx(100, abs=2)
