"""Larger clusters on paper: record a real run's tasks, and replay them on more workers.

    python -m tests.benchmarks.simulation record 64 run.json similar DATA -o OUT --workers 2
    python -m tests.benchmarks.simulation replay run.json --gigabits 10

Stages run one after another, with the driver's recorded time between them. A free worker takes the
next task, waits its turn on its machine's link for all the bytes that the task reads and writes,
and then computes for the recorded time. A machine fetches each file of the node cache once, unless
it wrote it, and its workers share the steps that it does once, as the files arrive. The store is as
fast as the links, and deletes at once. Dask's own cost for each task, and workers' competition for
memory bandwidth, are left out.
"""

import argparse
import heapq
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from reco.cli.main import reco as command
from reco.cluster.machine import avoid_slow_instructions
from tests.benchmarks.figures import markdown
from tests.benchmarks.recording import recorded


@dataclass(frozen=True)
class Network:
    bytes_per_second: float
    """Of each machine's link to the store, the driver's too."""
    seconds_per_request: float = 0.0
    workers_per_machine: int = 16


@dataclass(frozen=True)
class Outcome:
    """Seconds on the clock, split by what the average worker did in them."""

    name: str
    working: float
    driver: float
    transfers: float
    """With the node cache's steps, as far as more than one machine does them."""
    stragglers: float

    @property
    def seconds(self):
        return self.working + self.driver + self.transfers + self.stragglers


@dataclass
class _Machine:
    workers: int
    link_free_at: float = 0.0
    steps_done_at: float = 0.0
    has: set = field(default_factory=set)

    def prepare(self, task, now, step_seconds, network):
        """The time at which a task that was taken `now` can compute."""
        size, requests = _traffic(task, self.has)
        self.has.update(task["cached"], task["kept"])
        self.link_free_at = max(now, self.link_free_at) + size / network.bytes_per_second
        ready = self.link_free_at + requests * network.seconds_per_request
        if missing := task["node_steps"].keys() - self.has:
            self.has.update(missing)
            steps = [step_seconds[name] for name in missing]
            shared = max(now, self.steps_done_at) + sum(steps) / self.workers
            self.steps_done_at = max(shared, ready + max(steps))
        return max(ready, self.steps_done_at) if task["node_steps"] else ready


def _traffic(trace, on_machine):
    """The bytes and requests that cross the network."""
    direct = [read for uri, read in trace["read"].items() if uri not in trace["cached"]]
    fetched = [size for uri, size in trace["cached"].items() if uri not in on_machine]
    whole = [*fetched, *trace["written"].values()]
    return sum(size for size, _ in direct) + sum(whole), sum(n for _, n in direct) + len(whole)


def replay(recording, workers, network):
    """An `Outcome` for each stage, with the driver's time that comes before it."""
    each = network.workers_per_machine
    machines = [_Machine(min(each, workers - first)) for first in range(0, workers, each)]
    # Neighbours in this list are on different machines, so a short stage uses every link.
    seats = [machine for seat in range(each) for machine in machines if seat < machine.workers]
    outcomes, now = [], 0.0
    for stage in recording["stages"]:
        size, requests = _traffic(stage["driver"], set())
        driver = stage["driver"]["seconds"] + size / network.bytes_per_second
        driver += requests * network.seconds_per_request
        step_seconds = {}
        for task in stage["tasks"]:
            for name, seconds in task["node_steps"].items():
                step_seconds[name] = max(seconds, step_seconds.get(name, 0))

        began, busy = now + driver, 0.0
        free = [(began, seat) for seat in range(workers)]
        for task in stage["tasks"]:
            taken, seat = heapq.heappop(free)
            done = seats[seat].prepare(task, taken, step_seconds, network) + task["seconds"]
            heapq.heappush(free, (done, seat))
            busy += (done - taken) / workers
        now = max(free)[0]
        needed = sum(task["seconds"] for task in stage["tasks"]) + sum(step_seconds.values())
        working = min(needed / workers, busy)
        outcomes.append(Outcome(stage["name"], working, driver, busy - working, now - began - busy))
    return outcomes


def table(recordings, counts, network, by_stage=False):
    """Each count replays the recording that was cut for it, or else for the next larger one."""
    recordings = sorted(recordings, key=lambda recording: recording["cut_for"])
    rows = []
    for count in counts:
        recording = next((each for each in recordings if each["cut_for"] >= count), recordings[-1])
        stages = replay(recording, count, network)
        parts = ("working", "driver", "transfers", "stragglers")
        whole = Outcome("all", *(sum(getattr(each, part) for each in stages) for part in parts))
        for each in [*stages, whole] if by_stage else [whole]:
            shares = [f"{max(getattr(each, part), 0) / whole.seconds:.0%}" for part in parts]
            who = f"{count}, {each.name}" if by_stage else str(count)
            rows.append([who, str(recording["cut_for"]), f"{each.seconds:,.1f} s", *shares])
    losses = [f"Lost to {cause}" for cause in ("the driver", "transfers", "stragglers")]
    return markdown(["Workers", "Tasks cut for", "Time", "Efficiency", *losses], rows)


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    actions = parser.add_subparsers(dest="action", required=True)
    recording = actions.add_parser("record")
    recording.add_argument("cut_for", type=int, help="the worker count to cut the tasks for")
    recording.add_argument("file", type=Path)
    recording.add_argument("command", nargs=argparse.REMAINDER, help="the arguments of reco")
    replaying = actions.add_parser("replay")
    replaying.add_argument("files", type=Path, nargs="+")
    replaying.add_argument("--workers", type=int, nargs="+", default=[16, 64, 256])
    replaying.add_argument("--per-machine", type=int, default=16, help="workers on a machine")
    replaying.add_argument("--gigabits", type=float, default=10, help="a machine's link, a second")
    replaying.add_argument("--milliseconds", type=float, default=0, help="a request's latency")
    replaying.add_argument("--by-stage", action="store_true")
    given = parser.parse_args(arguments)

    if given.action == "record":
        with recorded(given.cut_for) as record:
            command(given.command, standalone_mode=False)
        given.file.write_text(json.dumps(record))
        return
    network = Network(given.gigabits * 1e9 / 8, given.milliseconds / 1000, given.per_machine)
    recordings = [json.loads(file.read_text()) for file in given.files]
    print(
        f"Simulated: {given.per_machine} workers and {given.gigabits:g} Gbit/s a machine, "
        f"{given.milliseconds:g} ms a request.\n"
    )
    print(table(recordings, given.workers, network, given.by_stage), end="")


if __name__ == "__main__":
    avoid_slow_instructions(os.environ)  # For the workers, as the `reco` command does.
    main()
