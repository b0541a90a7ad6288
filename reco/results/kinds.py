"""What differs between the results of the jobs, as one record for each."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from reco.storage.manifest import Manifest
from reco.units import noun_of, plural


@dataclass(frozen=True)
class Side:
    """The ids that have lists, or the ids that are in them."""

    role: str
    """The input's column that they come from: `user` or `item`. Or `group`, for none."""
    noun: str
    """What the user calls one of them."""
    population: int
    """How many the input has."""

    @property
    def nouns(self) -> str:
        return plural(self.noun)


@dataclass(frozen=True)
class Kind:
    title: str
    owner: Side
    listed: Side
    named_columns: tuple[str, ...]
    """The columns that hold ids of the listed sort, which are the ones that `--names` names."""
    lists_its_own_kind: bool
    """Whether a listed id can have a list too."""
    predicts_input_rows: bool
    """Whether an entry is like a row of the input. Otherwise it is a pair from one column."""
    excludes_seen: bool
    """Whether a list leaves out what its owner has in the input."""
    has_input: bool = True
    """Whether it was computed from rows that can be read again."""


def kind_of(manifest: Manifest) -> Kind:
    return _KINDS[manifest.job](manifest)


def _similar(manifest: Manifest) -> Kind:
    kind = _similar_ones(manifest, manifest.counts[manifest.settings["of"]])
    return replace(kind, title=f"{kind.title} by {manifest.settings['measure']}")


def _model(manifest: Manifest) -> Kind:
    kind = _similar_ones(manifest, manifest.counts["causes"])
    return replace(kind, title=f"A model, and its related {kind.listed.nouns}")


def _similar_ones(manifest: Manifest, population: int) -> Kind:
    role, default = ("user", "user") if manifest.settings["of"] == "users" else ("item", "cause")
    side = Side(role, noun_of(manifest.id_column, default), population)
    return Kind(
        title=f"Similar {side.nouns}",
        owner=side,
        listed=side,
        named_columns=(manifest.id_column, manifest.neighbour_column),
        lists_its_own_kind=True,
        predicts_input_rows=False,
        excludes_seen=False,
    )


def _recommend(manifest: Manifest) -> Kind:
    owner = Side("user", noun_of(manifest.id_column, "user"), manifest.counts["users"])
    listed = Side("item", noun_of(manifest.neighbour_column, "cause"), manifest.counts["causes"])
    because = ("because",) if manifest.settings.get("lists_of") == "causes" else ()
    return Kind(
        title=f"Recommended {listed.nouns} for each {owner.noun}",
        owner=owner,
        listed=listed,
        named_columns=(manifest.neighbour_column, *because),
        lists_its_own_kind=False,
        predicts_input_rows=True,
        excludes_seen=manifest.settings.get("seen") != ["none"],
    )


def _suggest(manifest: Manifest) -> Kind:
    """A graph's edges run from `user` to `item`."""
    return Kind(
        title="Suggestions",
        owner=Side("user", "source", manifest.counts["users"]),
        listed=Side("item", "target", manifest.counts["causes"]),
        named_columns=(manifest.id_column, manifest.neighbour_column),
        lists_its_own_kind=True,
        predicts_input_rows=True,
        excludes_seen=True,
    )


def _popular(manifest: Manifest) -> Kind:
    listed = Side("item", noun_of(manifest.neighbour_column, "cause"), manifest.counts["causes"])
    by = manifest.settings.get("by")
    return Kind(
        title=f"Popular {listed.nouns}" + (f" by {by}" if by else ""),
        owner=Side("group", "group", manifest.counts["groups"]),
        listed=listed,
        named_columns=(manifest.neighbour_column,),
        lists_its_own_kind=False,
        predicts_input_rows=False,
        excludes_seen=False,
    )


def _imported(manifest: Manifest) -> Kind:
    """Like the result that reco would have made, but with no input behind it."""
    listed_ids = manifest.counts["causes"]
    kind = _similar_ones(manifest, listed_ids) if manifest.similar_of else _recommend(manifest)
    return replace(kind, title=f"{kind.title}, imported", has_input=False)


_KINDS: dict[str, Callable[[Manifest], Kind]] = {
    "similar": _similar,
    "fit": _model,
    "recommend": _recommend,
    "suggest": _suggest,
    "popular": _popular,
    "import": _imported,
}
