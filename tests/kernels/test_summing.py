"""Both summing kernels against plain Python, bit for bit, on every path."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reco.kernels.allowed import Allowed
from reco.kernels.matrices import Csr, QueryRows, TopN, cells_for, pad_rows
from reco.kernels.ragged import offsets_of
from reco.kernels.sum import MeasureKernel, Numbering, SummingKernel, SumTuning
from tests import sums_oracle

seeds = st.integers(0, 2**32).map(np.random.default_rng)
PATHS = {
    "sorted": SumTuning(),
    "small tiles": SumTuning(block_cells=60, tile_cells=9, ranked_at_once=20),
    "mixed": SumTuning(block_cells=20, tile_cells=3, dense_cells=(9, 9)),
    "dense": SumTuning(block_cells=5, dense_cells=(0, 0)),
    "pieces": SumTuning(),
}
NUMBERS = {
    "plain": lambda random, count: random.random(count),
    "all equal": lambda random, count: np.full(count, 0.1),
    "ties": lambda random, count: random.choice([0, 0.1, 0.2, 0.3, 1 / 3], count),
    "ties in float32": lambda random, count: 0.7 + random.integers(9, size=count) * 2.0**-26,
    "ties but for a bit": lambda random, count: 1 + random.integers(3, size=count) * 2.0**-52,
    "wide": lambda random, count: 10 ** random.uniform(-14, 14, count),
    "past float32": lambda random, count: 10 ** random.uniform(-50, 50, count),
    "tiny": lambda random, count: 10 ** random.uniform(-25, -21, count),
    "huge": lambda random, count: 10 ** random.uniform(18, 22, count),
}
numbers = st.sampled_from(list(NUMBERS)).map(NUMBERS.get)
tops = st.sampled_from([1, 2, 5, 99])


def ragged(rows):
    return offsets_of(np.array(list(map(len, rows)))), np.concatenate(rows)


class Product:
    """Rows that point at `lists` of columns, in the kernel's types and as plain terms."""

    def __init__(self, lists, rows, columns, values=None, weights=None):
        self.lists = Csr(*ragged(lists), values)
        self.matrix = pad_rows(self.lists, columns)
        offsets, self.sources = ragged(rows)
        counts = cells_for(self.lists.lengths)
        first_cell, cell_count = offsets_of(counts)[self.sources], counts[self.sources]
        self.queries = QueryRows(
            offsets, first_cell.astype(np.uint32), cell_count.astype(np.uint8), weights
        )

    @classmethod
    def drawn(cls, random, rows, values, weights, spread=1):
        lists = [random.permutation(40)[: random.integers(30)] * spread for _ in range(20)]
        rows = [random.permutation(20)[: random.integers(12)] for _ in range(rows)]
        values = values and values(random, sum(map(len, lists)))
        weights = weights and weights(random, sum(map(len, rows)))
        return cls(lists, rows, 40 * spread, values, weights)

    def terms(self, row):
        """{column: {entry: term}}"""
        found, values, weights = {}, self.lists.values, self.queries.weights
        for entry in range(*self.queries.offsets[row : row + 2]):
            for place in range(*self.lists.offsets[self.sources[entry] :][:2]):
                term = 1.0 if values is None else float(values[place])
                term *= 1.0 if weights is None else float(weights[entry])
                found.setdefault(int(self.lists.columns[place]), {})[entry] = term
        return found

    def run(self, kernel, path="sorted"):
        """(row, column, score, payload), from two calls so that one does not start at row 0."""
        matrix, queries = kernel.prepare(self.matrix), self.queries
        for table in matrix.tables().values():
            table.setflags(write=False)
        if path == "pieces":
            parts = [self._in_pieces(kernel, matrix, row) for row in range(len(queries))]
        else:
            halves = slice(0, len(queries) // 2), slice(len(queries) // 2, len(queries))
            parts = [kernel.top_n(matrix, queries.rows(half), half.start) for half in halves]
        found = TopN.concatenate(parts)
        assert len(found.lengths) == len(queries)
        assert found.columns.dtype.kind == found.payload.dtype.kind == "i"
        columns = found.row_of_each(), found.columns, found.scores, found.payload
        return list(zip(*(column.tolist() for column in columns), strict=True))

    def _in_pieces(self, kernel, matrix, row):
        begin, end = self.queries.offsets[row : row + 2]
        cuts = [slice(start, min(start + 4, end)) for start in range(begin, end, 4)]
        return kernel.top_n_in_pieces(
            lambda: [(matrix, self.queries.as_one_row(cut)) for cut in cuts], row
        )


def expected_sums(product, excluded, top, cutoff=0.0):
    expected, labels = [], product.queries.labels
    for row, gone in enumerate(excluded):
        terms = product.terms(row)
        sums = {column: sums_oracle.added(each.values()) for column, each in terms.items()}
        sums = {column: s for column, s in sums.items() if s > cutoff and column not in gone}
        for column, score in sums_oracle.best(sums, top):
            [(entry, _)] = sums_oracle.best(terms[column], 1)
            expected.append((row, column, score, -1 if labels is None else labels[entry]))
    return expected


def labelled(product, random):
    labels = random.permutation(len(product.sources))
    product.queries = replace(product.queries, labels=labels)


@pytest.mark.parametrize("path", PATHS)
@settings(max_examples=25)
@given(seeds, st.none() | numbers, st.none() | numbers, tops, st.sampled_from([0, 0, 0.3, 1]))
def test_sums(path, random, values, weights, top, cutoff):
    product = Product.drawn(random, 12, values, weights)
    if random.random() < 0.8:
        labelled(product, random)
    # In any order, with repeats, and with the blank.
    excluded = [random.integers(41, size=random.integers(12)) for _ in range(12)]
    kernel = SummingKernel(40, top, Csr(*ragged(excluded)), cutoff, PATHS[path])
    assert product.run(kernel, path) == expected_sums(product, excluded, top, cutoff)


@pytest.mark.parametrize("values", [None, NUMBERS["ties"]])
def test_sums_over_columns_that_leave_32_bits_no_room_for_a_tag(values):
    random, spread = np.random.default_rng(5), 2_500_000
    product = Product.drawn(random, 30, values, NUMBERS["ties"], spread)
    labelled(product, random)
    excluded = [random.integers(40, size=3) * spread for _ in range(30)]
    kernel = SummingKernel(40 * spread, 6, Csr(*ragged(excluded)))
    assert product.run(kernel) == expected_sums(product, excluded, 6)


@pytest.mark.parametrize("entries", [255, 256, 257, 700])
@pytest.mark.parametrize("vetoes", [1, 300])
def test_runs_of_hundreds_of_terms(entries, vetoes):
    random = np.random.default_rng(entries)
    values = NUMBERS["ties in float32"](random, 8 * entries)
    product = Product([np.arange(8)] * entries, [np.arange(entries)], 8, values)
    labelled(product, random)
    excluded = [np.full(vetoes, 3)]
    kernel = SummingKernel(8, 2, Csr(*ragged(excluded)))
    assert product.run(kernel) == expected_sums(product, excluded, 2)


def test_a_sum_that_float32_puts_second_still_wins():
    step = 2.0**-23
    values = np.array([1 + 0.49 * step, 3 + 1.02 * step, 2 + 0.98 * step, 0])
    assert values[0::2].sum() > values[1::2].sum()
    assert values[0::2].astype(np.float32).sum() < values[1::2].astype(np.float32).sum()
    product = Product([np.arange(2)] * 2, [np.arange(2)], 2, values)
    [(_, column, _, _)] = product.run(SummingKernel(2, 1, Csr.empty(1)))
    assert column == 0


def test_a_score_that_float32_puts_last_still_wins():
    step = 2.0**-23
    sums = np.array([0, 1 + 0.51 * step, 1 + 0.51 * step, 1 + 0.49 * step])
    theirs = np.array([1, 1 + 0.49 * step, 1 + 0.49 * step, 1])
    product = Product([[1], [2], [3]], [np.arange(3)], 4, None, sums[1:])
    options = {"is_cosine": False, "own": np.ones(4), "theirs": theirs, "shrink": 0, "top": 1}
    options |= {"min_common": 1, "min_score": None, "allowed": Allowed(theirs > 0)}
    assert product.run(measure_kernel(options, SumTuning())) == [(0, 3, sums[3], 1)]


def expected_measure(product, *, is_cosine, own, theirs, shrink, top, min_common, **rules):
    expected = []
    for row in range(len(product.queries)):
        terms, scores = product.terms(row), {}
        for column, each in terms.items():
            total, divisor = sums_oracle.added(each.values()), float(own[row] * theirs[column])
            if len(each) < min_common or not divisor or not allows(rules["allowed"], row, column):
                continue
            if not is_cosine:
                score = total / divisor
            elif shrink:
                score = total / (math.sqrt(divisor) + shrink)
            else:
                score = math.sqrt(total * total / divisor)
            if score > 0 and score >= (rules["min_score"] or 0):
                scores[column] = score
        expected += [(row, c, s, len(terms[c])) for c, s in sums_oracle.best(scores, top)]
    return expected


def allows(allowed, row, column):
    return (
        row != column
        and allowed.listable[column]
        and (allowed.same is None or allowed.same[row] == allowed.same[column])
        and all(0 <= groups[row] != groups[column] for groups in allowed.different)
    )


def measure_kernel(options, tuning, whole_bits=0):
    sizes = np.random.default_rng(0).integers(9, size=len(options["theirs"]))
    return MeasureKernel.build(
        **options, tuning=tuning, numbering=Numbering.build(sizes, whole_bits)
    )


def some_rules(random, causes):
    same, different = random.integers(-1, 2, (2, causes), np.int32)
    listable = random.random(causes) < 0.8
    return [
        Allowed(np.ones(causes, bool)),
        Allowed(listable),
        Allowed(listable & (same >= 0), same),
        Allowed(listable & (same >= 0) & (different >= 0), same, (different,)),
    ][random.integers(4)]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("is_cosine", [False, True])
@settings(max_examples=25)
@given(seeds, numbers, numbers, tops)
def test_measures(path, is_cosine, random, weights, norms, top):
    product = Product.drawn(random, 12, weights if is_cosine else None, weights)
    options = {
        "is_cosine": is_cosine,
        "own": norms(random, 40),
        "theirs": norms(random, 40) ** random.choice([1, 2]),
        "shrink": random.choice([0, 0, 0.5, 1e45]) * is_cosine,
        "top": top,
        "min_common": random.choice([1, 1, 3]),
        "min_score": random.choice([None, None, 1.0]),
        "allowed": some_rules(random, 40),
    }
    kernel = pickle.loads(pickle.dumps(measure_kernel(options, PATHS[path])))
    assert product.run(kernel, path) == expected_measure(product, **options)


@pytest.mark.parametrize("path", PATHS)
@settings(max_examples=25)
@given(seeds, st.sampled_from([1, 5, 255, 20_000, 65_535]), st.sampled_from([1, 2_000]), tops)
def test_whole_weights_give_the_sums_of_floats(path, random, largest, spread, top):
    """The largest need 64-bit keys, overflow a dense row's int32, or do not fit beside a number."""

    def weights(random, count):
        return random.choice([0, 1, largest // 2, largest], count).astype(np.uint16)

    product, causes = Product.drawn(random, 12, weights, weights, spread), 40 * spread
    squares = product.queries.weights.astype(float) ** 2, product.lists.values.astype(float) ** 2
    rows = np.repeat(np.arange(12), np.diff(product.queries.offsets))
    options = {
        "is_cosine": True,
        "own": np.bincount(rows, squares[0], causes),
        "theirs": np.bincount(product.lists.columns, squares[1], causes),
        "shrink": random.choice([0, 0.5, 1e45]),
        "top": top,
        "min_common": random.choice([1, 1, 3]),
        "min_score": None,
        "allowed": some_rules(random, causes),
    }
    kernel = measure_kernel(options, PATHS[path], largest.bit_length())
    assert product.run(kernel, path) == expected_measure(product, **options)


@pytest.mark.parametrize("values", [None, NUMBERS["ties"]])
def test_measures_over_columns_that_leave_32_bits_no_room_for_a_tag(values):
    random, spread = np.random.default_rng(5), 60_000
    lists = [random.permutation(40)[:5] * spread for _ in range(20)]
    rows = [random.integers(20, size=3000), random.integers(20, size=9)]
    values = values and values(random, 100)
    product = Product(lists, rows, 40 * spread, values, random.random(3009))
    norms = np.ones(40 * spread)
    options = {"is_cosine": values is not None, "own": norms, "theirs": norms, "shrink": 0}
    options |= {"top": 7, "min_common": 1, "min_score": None, "allowed": Allowed(norms > 0)}
    kernel = measure_kernel(options, SumTuning())
    assert product.run(kernel) == expected_measure(product, **options)
