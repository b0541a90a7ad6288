"""What each record promises the counting kernel, at sizes that no oracle on sets could reach."""

import numpy as np
import pytest

from reco.config.similar import Similar
from reco.errors import InputError
from reco.kernels.measures import MEASURES, Scorer
from tests import oracle

WEIGHTS = [0, 1e-17, 1e-9, 0.1, 0.3, 0.7, 1, 1.9, 10]
EXPONENTS = [0, 0.25, 0.3, 0.5, 0.75, 1 - 1e-6, 1 - 1e-15, 1, 1 + 1e-9, 1.75, 2, 9.7, 10]
VALUES = {
    "tversky": [{"alpha": alpha, "beta": beta} for alpha in WEIGHTS for beta in WEIGHTS],
    "asymmetric-cosine": [{"alpha": alpha} for alpha in EXPONENTS],
}
every_measure = pytest.mark.parametrize("measure", oracle.COUNTING_MEASURES)


def cases(measure):
    """Scorers, each with (c, a, b) of every magnitude. c + 1 and b + 1 are possible too."""
    random = np.random.default_rng(0)
    for users in (1000, 2**31 - 1):
        c, only_a, only_b = np.floor((users / 4) ** random.random((3, 1000)))
        for shrink in (0, 0.5, 1e9) if "shrink" in MEASURES[measure].parameters else (0,):
            for values in VALUES.get(measure, [{}]):
                yield Scorer(measure, users, shrink, **values), c, c + only_a, c + only_b


@every_measure
def test_the_order_at_equal_common_is_as_promised(measure):
    for scorer, c, a, b in cases(measure):
        score, larger = scorer.score(c, a, b), scorer.score(c, a, b + 1)
        if scorer.pruning.at_equal_common == "tie":
            assert (larger == score).all(), scorer
        if scorer.pruning.at_equal_common == "smaller wins":
            assert (larger < score)[score > 0].all(), scorer
        if scorer.pruning.at_equal_common != "either":
            assert (scorer.score(c + 1, a, b) >= score).all(), scorer


@every_measure
def test_bands_are_allowed_only_where_the_score_per_member_never_falls(measure):
    for scorer, c, a, b in cases(measure):
        fewer = np.ceil(c / 3)
        low, high = (np.maximum(scorer.score(n, a, b), 0) / n for n in (fewer, c))
        assert not scorer.pruning.bands or (low <= high * (1 + 1e-9)).all(), scorer


@every_measure
def test_float32_is_allowed_only_where_it_keeps_its_digits(measure):
    for scorer, *counts in cases(measure):
        exact = scorer.score(*counts)
        assert np.isfinite(exact).all(), scorer
        assert not MEASURES[measure].at_most_one or exact.max() <= 1, scorer
        if scorer.pruning.float32:
            rough = scorer.score(*np.float32(counts))
            steps = rough.view(np.int32) - exact.astype(np.float32).view(np.int32)
            assert abs(steps).max() <= 16, scorer


@pytest.mark.parametrize(
    ("measure", "values", "twin"),
    [
        ("asymmetric-cosine", {}, "confidence"),
        ("asymmetric-cosine", {"alpha": 0.5}, "cosine"),
        ("tversky", {}, "confidence"),
        ("tversky", {"beta": 1}, "jaccard"),
    ],
)
def test_special_cases_equal_their_twins_to_the_last_bit(measure, values, twin):
    for scorer, *counts in cases(twin):
        general = Scorer(measure, scorer.users, scorer.shrink, **values)
        assert (general.score(*counts) == scorer.score(*counts)).all()


@pytest.mark.parametrize(
    ("scorer", "one", "other"),
    [
        (Scorer("tversky", 1000, alpha=0.3, beta=0.7), (1, 3), (3, 21)),
        (Scorer("tversky", 1000, alpha=0.1, beta=0.1), (1, 3), (3, 37)),
        (Scorer("asymmetric-cosine", 1000, alpha=0.75), (1, 7), (3, 567)),
        (Scorer("asymmetric-cosine", 1000, alpha=1.5), (1, 63), (3, 7)),
        (Scorer("asymmetric-cosine", 1000, alpha=2), (3, 35), (5, 21)),
    ],
)
def test_equal_fractions_tie(scorer, one, other):
    c, b = np.float64([one, other]).T
    first, second = scorer.score(c, np.float64([14]), b)
    assert first == second


@pytest.mark.parametrize("alpha", EXPONENTS)
def test_identical_causes_have_an_asymmetric_cosine_of_exactly_one(alpha):
    sizes = np.arange(1.0, 50_000)
    assert (Scorer("asymmetric-cosine", 10**6, alpha=alpha).score(sizes, sizes, sizes) == 1).all()


def test_an_option_is_refused_with_the_measures_that_take_it():
    with pytest.raises(InputError, match=r"--beta has no effect .* from: rp3beta, .*tversky"):
        Similar(measure="asymmetric-cosine", beta=0.5)
