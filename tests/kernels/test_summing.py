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
from tests.sums_oracle import best, largest, stored, total

seeds = st.integers(0, 2**32).map(np.random.default_rng)
PATHS = {
    "short": SumTuning(),
    "small tiles": SumTuning(block_cells=60, tile_cells=9, ranked_at_once=20),
    "one at a time": SumTuning(lookup_size=1),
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
    "24 bits": lambda random, count: random.uniform(0.1, 1, count).astype("f4").astype(float),
    "wide": lambda random, count: 10 ** random.uniform(-14, 14, count),
    "past float32": lambda random, count: 10 ** random.uniform(-50, 50, count),
    "tiny": lambda random, count: 10 ** random.uniform(-25, -21, count),
    "huge": lambda random, count: 10 ** random.uniform(18, 22, count),
}
numbers = st.sampled_from(list(NUMBERS)).map(NUMBERS.get)
HALFWAY = 1 + (2**28 - 0x9E377) * 2.0**-52
"""The lowest number that is stored as more than 1."""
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
        lengths = np.where(
            random.random(20) < random.choice([0, 0.9]), 30, random.integers(30, size=20)
        )
        lists = [random.permutation(40)[:length] * spread for length in lengths]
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

    def run(self, kernel, path="short"):
        """(row, column, score, payload), from a call for the first row and one for the rest."""
        matrix, queries = kernel.prepare(self.matrix), self.queries
        for table in matrix.tables().values():
            table.setflags(write=False)
        if path == "pieces":
            parts = [self._in_pieces(kernel, matrix, row) for row in range(len(queries))]
        else:
            cuts = slice(0, 1), slice(1, len(queries))
            parts = [kernel.top_n(matrix, queries.rows(cut), cut.start) for cut in cuts]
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


def expected_sums(product, excluded, top, cutoff=0.0, factors=None):
    expected, labels = [], product.queries.labels
    for row, gone in enumerate(excluded):
        terms = product.terms(row)
        sums = {
            column: total(each.values(), 1 if factors is None else factors[column])
            for column, each in terms.items()
            if column not in gone
        }
        for column, score in best({c: s for c, s in sums.items() if s > stored(cutoff)}, top):
            by_label = {-1 if labels is None else labels[e]: t for e, t in terms[column].items()}
            expected.append((row, column, score, largest(by_label)))
    return expected


def labelled(product, random):
    labels = random.permutation(len(product.sources))
    product.queries = replace(product.queries, labels=labels)


@pytest.mark.parametrize("path", PATHS)
@settings(max_examples=25)
@given(seeds, *[st.none() | numbers] * 3, tops, st.sampled_from([0, 0, 0.3, 1]))
def test_sums(path, random, values, weights, factors, top, cutoff):
    product = Product.drawn(random, 12, values, weights)
    factors = factors and factors(random, 40)
    for signed in (product.matrix.values, product.queries.weights):
        if signed is not None and random.random() < 0.25:
            signed *= random.choice([1, 1, -1], signed.shape)
    if values:
        product.lists.values[:] = product.matrix.values[product.matrix.columns < 40]
    if random.random() < 0.8:
        labelled(product, random)
    # In any order, with repeats, and with the blank.
    excluded = [random.integers(41, size=random.integers(12)) for _ in range(12)]
    kernel = SummingKernel(40, top, Csr(*ragged(excluded)), cutoff, PATHS[path], factors)
    assert product.run(kernel, path) == expected_sums(product, excluded, top, cutoff, factors)


@pytest.mark.parametrize("values", [None, NUMBERS["ties"]])
def test_sums_over_millions_of_columns(values):
    random, spread = np.random.default_rng(5), 250_000
    product = Product.drawn(random, 30, values, NUMBERS["ties"], spread)
    labelled(product, random)
    excluded = [random.integers(40, size=3) * spread for _ in range(30)]
    kernel = SummingKernel(40 * spread, 6, Csr(*ragged(excluded)))
    assert product.run(kernel) == expected_sums(product, excluded, 6)


@pytest.mark.parametrize("entries", [255, 9000])
@pytest.mark.parametrize("vetoes", [1, 300])
def test_columns_with_many_terms(entries, vetoes):
    random = np.random.default_rng(entries)
    values = NUMBERS["ties in float32"](random, 8 * entries)
    product = Product([np.arange(8)] * entries, [np.arange(entries)], 8, values)
    labelled(product, random)
    excluded = [np.full(vetoes, 3)]
    kernel = SummingKernel(8, 2, Csr(*ragged(excluded)))
    assert product.run(kernel) == expected_sums(product, excluded, 2)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("terms", "score"),
    [
        ([HALFWAY - 2.0**-52, *[2.0**-55] * 8], 1 + 2.0**-23),
        ([HALFWAY - 2.0**-51, *[0.51 * 2.0**-52] * 2], 1),
        ([1e30, 0.25, -1e30, 0.25], 0.5),
        ([1e30, -0.25, -1e30, 0.125], None),
    ],
)
def test_sums_that_float64_gets_wrong_in_some_order(path, terms, score):
    for order in (terms, terms[::-1], sorted(terms)):
        product = Product([[0]] * len(terms), [np.arange(len(terms))], 2, np.array(order))
        found = product.run(SummingKernel(2, 1, Csr.empty(1), tuning=PATHS[path]), path)
        assert found == ([(0, 0, score, -1)] if score else [])


def test_a_million_small_terms_beside_a_large_one_all_count():
    weights = np.append(1e6, np.full(10**6, 0.001))
    product = Product([[0]], [np.zeros(len(weights), int)], 1, None, weights)
    assert product.run(SummingKernel(1, 1, Csr.empty(1))) == [(0, 0, 1_001_000, -1)]


def test_sums_that_are_stored_alike_tie_by_column():
    product = Product([[0, 1, 2]], [[0]], 3, np.array([1 - 1e-9, 1 + 1e-9, 1 + 1e-6]))
    assert [row[1] for row in product.run(SummingKernel(3, 2, Csr.empty(1)))] == [2, 0]


def expected_measure(product, *, is_cosine, own, theirs, shrink, top, min_common, **rules):
    expected, root = [], math.sqrt if is_cosine else float
    for row in range(len(product.queries)):
        terms, scores = product.terms(row), {}
        for column, each in terms.items():
            divisor = root(own[row]) * root(theirs[column]) + shrink
            is_listable = theirs[column] and divisor and allows(rules["allowed"], row, column)
            if is_listable and len(each) >= min_common:
                score = total(each.values(), 1 / divisor)
                if score > 0 and score >= (rules["min_score"] or 0):
                    scores[column] = score
        expected += [(row, c, s, len(terms[c])) for c, s in best(scores, top)]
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
def test_whole_weights_give_the_sums_of_floats(path, random, most, spread, top):
    """The largest do not fit beside a number."""

    def weights(random, count):
        return random.choice([0, 1, most // 2, most], count).astype(np.uint16)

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
    kernel = measure_kernel(options, PATHS[path], most.bit_length())
    assert product.run(kernel, path) == expected_measure(product, **options)


@settings(max_examples=40)
@given(seeds, st.sampled_from([1, 3, 9]), st.sampled_from([0, 0.2, 1]), st.sampled_from([1, 2]))
def test_long_rows_lose_no_winner_in_the_groups_that_they_skip(random, top, spread, min_common):
    lists = [random.permutation(700)[: random.integers(200)] for _ in range(20)]
    rows = [random.permutation(20)[:9] for _ in range(4)]
    product = Product(lists, rows, 700, None, NUMBERS["24 bits"](random, 36))
    options = {"is_cosine": True, "top": top, "min_common": min_common, "min_score": None}
    options |= {name: 1 + spread * random.random(700) for name in ("own", "theirs")}
    options |= {"shrink": random.choice([0, 3]), "allowed": some_rules(random, 700)}
    kernel = measure_kernel(options, PATHS["dense"])
    assert product.run(kernel) == expected_measure(product, **options)


@pytest.mark.parametrize("values", [None, NUMBERS["ties"]])
def test_measures_over_many_columns(values):
    random, spread = np.random.default_rng(5), 6_000
    lists = [random.permutation(40)[:5] * spread for _ in range(20)]
    rows = [random.integers(20, size=3000), random.integers(20, size=9)]
    values = values and values(random, 100)
    product = Product(lists, rows, 40 * spread, values, random.random(3009))
    norms = np.ones(40 * spread)
    options = {"is_cosine": values is not None, "own": norms, "theirs": norms, "shrink": 0}
    options |= {"top": 7, "min_common": 1, "min_score": None, "allowed": Allowed(norms > 0)}
    kernel = measure_kernel(options, SumTuning())
    assert product.run(kernel) == expected_measure(product, **options)
