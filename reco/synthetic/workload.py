"""The reference workload: synthetic memberships with the figures of the Causes data set.

Every cause's size is fixed first and dealt evenly over the parts. A part has users of its own, so
it is made without knowledge of the others, and still no row is repeated.
"""

import itertools
import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from reco.config.commands import Generate
from reco.errors import InputError
from reco.progress import progress, say
from reco.storage import files
from reco.storage.destination import refuse_overlap
from reco.storage.parts import part_name

Integers = NDArray[np.int64]

# The published figures, at scale 1.
ROWS = 911_000_000
USERS = 150_000_000
CAUSES = 600_000
LARGEST_CAUSE = 3_500_000
ONE_MEMBER_SHARE = 0.15

# The assumed ones.
TOPICS = 200
TOPIC_SHARE = 0.7
_SIZE_EXPONENT = 0.945  # Gives a median size of 65 at scale 0.1.
_MOST_OF_A_TOPIC = 0.2  # A cause that would take more of one topic's users spans several.

PART_ROWS = 4_000_000
_CAUSE_BITS = 24
_CAUSE_MASK = (1 << _CAUSE_BITS) - 1
_SHUFFLE_BITS = 31


@dataclass(frozen=True)
class Workload:
    """The plan of one data set. Its arrays have one entry per cause, largest cause first."""

    seed: int
    users: int
    parts: int
    sigma: float
    cause_ids: Integers
    sizes: Integers
    first_topics: Integers
    topic_counts: Integers

    @classmethod
    def plan(cls, scale: float, seed: int) -> "Workload":
        random = np.random.default_rng(seed)
        users, causes = round(USERS * scale), round(CAUSES * math.sqrt(scale))
        sizes = _cause_sizes(causes, round(ROWS * scale), round(LARGEST_CAUSE * scale))
        topics_needed = TOPIC_SHARE * sizes / (_MOST_OF_A_TOPIC * users / TOPICS)
        return cls(
            seed=seed,
            users=users,
            parts=math.ceil(sizes.sum() / PART_ROWS),
            # Fitted to give work of just over 18 times the rows at scales 0.001 to 1. With fewer
            # causes a busy user runs out of them sooner, which a wider spread makes up for.
            sigma=1.305 - 0.05 * math.log10(scale),
            cause_ids=1 + random.permutation(causes * 3 // 2)[:causes],
            sizes=sizes,
            first_topics=random.integers(TOPICS, size=causes),
            topic_counts=np.ceil(topics_needed).astype(np.int64),
        )

    def part(self, number: int) -> tuple[Integers, Integers]:
        """The user ids and cause ids of about `PART_ROWS` rows at most, in random order."""
        random = np.random.default_rng([self.seed, number + 1])
        first_user, end_user = (self.users * n // self.parts for n in (number, number + 1))
        users = end_user - first_user
        causes = self._by_topic(self._share_of_sizes(number), random)
        # Each user takes the next few of those rows, and so has one topic.
        weights = random.lognormal(sigma=self.sigma, size=users)
        members = np.repeat(np.arange(users), _membership_counts(weights, len(causes)))
        pairs = _without_repeats(members << _CAUSE_BITS | causes, users, random)
        random.shuffle(pairs)
        user_ids = _scattered_ids(np.arange(first_user, end_user), self.users)
        return user_ids.take(pairs >> _CAUSE_BITS), self.cause_ids.take(pairs & _CAUSE_MASK)

    def _share_of_sizes(self, number: int) -> Integers:
        """Each cause's rows in one part. Over all parts they add up to its size exactly."""
        dealt: Integers = self.sizes * number + np.arange(len(self.sizes))
        return (dealt + self.sizes) // self.parts - dealt // self.parts

    def _by_topic(self, counts: Integers, random: np.random.Generator) -> Integers:
        """One cause index per row, grouped by its future member's topic and shuffled within it."""
        causes = np.repeat(np.arange(len(counts)), counts)
        is_topical = random.random(len(causes), np.float32) < TOPIC_SHARE
        choices = np.where(is_topical, self.topic_counts.take(causes), TOPICS)
        offsets = (random.random(len(causes), np.float32) * choices).astype(np.int64)
        keys: Integers = (self.first_topics.take(causes) + offsets) % TOPICS
        keys <<= _SHUFFLE_BITS
        keys |= random.integers(1 << _SHUFFLE_BITS, size=len(causes))
        keys <<= _CAUSE_BITS
        keys |= causes
        keys.sort()
        return keys & _CAUSE_MASK


def _cause_sizes(causes: int, rows: int, largest: int) -> Integers:
    """Descending: a power law of the rank that tapers off to two, then the causes of one member."""
    singles = round(causes * ONE_MEMBER_SHARE)
    ranks = np.arange(causes - singles)
    tapered = (largest - 2) * (1 - ranks / len(ranks))
    # The width of the curve's flat head is what is left to choose. Bisect for the right total.
    narrow, wide = 1.0, float(causes)
    for _ in range(24):
        head = math.sqrt(narrow * wide)
        sizes = 2 + np.rint(tapered * (1 + ranks / head) ** -_SIZE_EXPONENT).astype(np.int64)
        narrow, wide = (head, wide) if sizes.sum() + singles < rows else (narrow, head)
    return np.concatenate([sizes, np.ones(singles, np.int64)])


def _membership_counts(weights: NDArray[np.float64], rows: int) -> Integers:
    """One row for each user, and the rest of `rows` in proportion to the users' weights."""
    running = np.cumsum(weights)
    ends: Integers = np.rint(running * ((rows - len(weights)) / running[-1])).astype(np.int64)
    return 1 + np.diff(ends, prepend=0)


def _without_repeats(pairs: Integers, users: int, random: np.random.Generator) -> Integers:
    """Pass each repeated (user, cause) on to a user close by, which keeps its size and topic."""
    pairs.sort()
    while len(repeats := np.flatnonzero(pairs[1:] == pairs[:-1])):
        steps = random.integers(1, 5, len(repeats)) << _CAUSE_BITS
        pairs[repeats] = (pairs[repeats] + steps) % (users << _CAUSE_BITS)
        pairs.sort(kind="stable")  # Timsort, which is quick on rows that are nearly in order.
    return pairs


def _scattered_ids(positions: Integers, users: int) -> Integers:
    """Map 0 .. users - 1 one to one onto 1 .. users, so that an id tells neither part nor topic."""
    stride = next(n for n in itertools.count(int(users * 0.618)) if math.gcd(n, users) == 1)
    return positions * stride % users + 1


# Written first and removed last. It is named like a part and is not Parquet, so no reader, ours
# or another, takes half a data set for the whole.
_UNFINISHED = "part-UNFINISHED.parquet"
_UNFINISHED_TEXT = b"reco generate has not finished this folder. Run it again.\n"
# In each part's footer, since a file of any other kind in the folder would upset Polars.
_STAMP_KEY = b"reco.generate"
_MOST_THREADS = 4  # Each needs about 500 MB.


def write_workload(out: str, settings: Generate) -> None:
    refuse_overlap(out, [], [part_name(0)])
    workload = Workload.plan(settings.scale, settings.seed)
    stamp = f"--scale {settings.scale} --seed {settings.seed}"
    parts = [files.join(out, part_name(number)) for number in range(workload.parts)]
    unfinished = files.join(out, _UNFINISHED)

    found = _stamps(out)
    if found == dict.fromkeys(parts, stamp):
        say(f"{files.shown(out)} already holds this data.")
        return
    if found and unfinished not in found and not settings.overwrite:
        raise InputError(
            f"{files.shown(out)} holds data generated with {next(iter(found.values()))}. "
            "Add --overwrite to replace it."
        )

    files.write(unfinished, [_UNFINISHED_TEXT])
    for uri in found.keys() - {unfinished}:
        files.remove(uri)
    threads = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        with progress("generate", workload.parts) as advance:
            for _ in threads.map(partial(_write_part, workload, stamp), parts, range(len(parts))):
                advance(1)
    finally:
        threads.shutdown(cancel_futures=True)
    files.remove(unfinished)
    say(
        f"Wrote {workload.sizes.sum():,} synthetic memberships of {workload.users:,} users "
        f"in {len(workload.sizes):,} causes to {files.shown(out)}."
    )


def _write_part(workload: Workload, stamp: str, uri: str, number: int) -> None:
    user_ids, cause_ids = workload.part(number)
    table = pa.table({"user_id": user_ids, "cause_id": cause_ids}, metadata={_STAMP_KEY: stamp})
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer)
    files.write(uri, [buffer.getvalue()])


def _stamps(out: str) -> dict[str, str]:
    """The settings behind each file in `out`. Refuses a folder that holds anything else."""
    stamps = {}
    for entry in files.list_files(out):
        name = files.name_of(entry.uri)
        is_half_written = name.startswith(".part-") and name.endswith(".tmp")
        stamp = "an unfinished run" if name == _UNFINISHED or is_half_written else _stamp(entry.uri)
        if stamp is None or entry.uri != files.join(out, name):
            raise InputError(
                f"{files.shown(entry.uri)} is in the way, and reco generate did not put it there. "
                "Choose a new or empty folder."
            )
        stamps[entry.uri] = stamp
    return stamps


def _stamp(uri: str) -> str | None:
    try:
        with files.open_file(uri) as file:
            stamp: bytes | None = (pq.read_metadata(file).metadata or {}).get(_STAMP_KEY)
    except pa.ArrowInvalid:
        return None
    return stamp.decode() if stamp else None
