"""Which settings to try: a first round across measures, and then steps from the best so far."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

from reco.config.similar import Similar
from reco.config.tune import Keywords
from reco.kernels.measures import MEASURES

ROUNDS = 4
_NEAR_THE_BEST = 0.95
"""A second measure is refined too, while it has this share of the best recall."""

_TOPS = (25, 50, 100, 200, 400)
_RIDGES = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0)
_SHRINKS = (0.0, 2.0, 8.0, 25.0, 80.0, 250.0)
_BETAS = (0.0, 0.1, 0.2, 0.35, 0.5, 0.7, 1.0)
_ALPHAS = {
    "rp3beta": (0.25, 0.5, 0.75, 1.0, 1.25, 1.5),
    "asymmetric-cosine": (0.25, 0.5, 0.65, 0.8, 0.9, 1.0),
}
_MOST_ITEMS_FOR_LONG_LEARNED = 10_000
"""A learned list of 200 takes several times as long as one of 100, so only few are worth it."""


@dataclass(frozen=True)
class Lists:
    """The options of `similar` that are searched."""

    measure: str
    shrink: float = Similar.shrink
    alpha: float = Similar.alpha
    beta: float = 0.0
    ridge: float | None = None
    top: int = Similar.top

    def keywords(self) -> Keywords:
        return {
            field.name: getattr(self, field.name)
            for field in fields(self)
            if getattr(self, field.name) != field.default
        }


@dataclass(frozen=True)
class Trial:
    """One row of the table: lists, and how `recommend` adds them up."""

    lists: Lists
    normalize: bool = False
    half_life: str | None = None

    def recommend_keywords(self) -> Keywords:
        chosen: Keywords = {"normalize": self.normalize, "half_life": self.half_life}
        return {name: value for name, value in chosen.items() if value}


@dataclass(frozen=True)
class Search:
    default_ridge: float
    half_lives: tuple[str, ...]
    items: int

    def first_round(self) -> list[Trial]:
        ridge = min(_RIDGES, key=lambda each: abs(math.log(each / self.default_ridge)))
        ridges = [ridge, *_beside(ridge, _RIDGES)]
        starts = [
            *(Lists("learned", ridge=each, beta=beta) for each in ridges for beta in (0.0, 0.2)),
            Lists("rp3beta"),
            Lists("rp3beta", alpha=0.75, beta=0.35),
            Lists("cosine"),
            Lists("cosine", shrink=25.0),
            Lists("asymmetric-cosine", alpha=0.8),
            Lists("jaccard"),
            Lists("llr"),
            Lists("common"),
        ]
        return [Trial(lists) for lists in starts]

    def next_round(self, ranked: Sequence[tuple[Trial, float]]) -> list[Trial]:
        """The untried neighbours of the leading trials. `ranked` has recalls, best first."""
        leaders: dict[str, Trial] = {}
        for trial, recall in ranked:
            if len(leaders) < 2 and recall >= _NEAR_THE_BEST * ranked[0][1]:
                leaders.setdefault(trial.lists.measure, trial)
        tried = {trial for trial, _ in ranked}
        steps = (step for leader in leaders.values() for step in self._steps(leader))
        return [step for step in dict.fromkeys(steps) if step not in tried]

    def _steps(self, trial: Trial) -> Iterator[Trial]:
        """One option changed at a time. `--normalize` shifts the best beta, so it changes too."""
        for half_life in (None, *self.half_lives):
            yield replace(trial, half_life=half_life)
        yield replace(trial, normalize=not trial.normalize)
        for name, ladder in self._ladders(trial.lists.measure).items():
            for value in _beside(getattr(trial.lists, name), ladder):
                step = replace(trial, lists=replace(trial.lists, **{name: value}))  # type: ignore[arg-type]
                yield step
                if name == "beta":
                    yield replace(step, normalize=not trial.normalize)

    def _ladders(self, measure: str) -> dict[str, Sequence[float]]:
        longest = _TOPS[-1]
        if measure == "learned":
            longest = 200 if self.items <= _MOST_ITEMS_FOR_LONG_LEARNED else 100
        ladders = {"ridge": _RIDGES, "shrink": _SHRINKS, "beta": _BETAS}
        ladders["alpha"] = _ALPHAS.get(measure, ())
        taken = {name: ladders[name] for name in MEASURES[measure].parameters if name in ladders}
        return {**taken, "top": [top for top in _TOPS if top <= longest]}


def _beside(value: float, ladder: Sequence[float]) -> list[float]:
    place = ladder.index(value)
    return [ladder[each] for each in (place - 1, place + 1) if 0 <= each < len(ladder)]
