"""Why one id is, or is not, in another's list."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from reco.errors import InputError
from reco.progress import printable
from reco.results.names import NamedLists
from reco.results.text import aligned, number
from reco.storage import ids
from reco.types import IdType, Keys


@dataclass
class Explanation:
    """Printing it gives the whole account. A figure that does not apply is None."""

    rank: int | None
    """In the result. None if the pair is not listed."""
    verdict: str = ""
    """One sentence: the rank, or the reason for having none."""
    score: float | None = None
    """From the input. For `recommend`, from the result."""
    size: int | None = None
    neighbour_size: int | None = None
    common: int | None = None
    steps: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        steps = "\n".join(aligned([tuple(map(printable, step)) for step in self.steps], right=()))
        return "\n\n".join(filter(None, [steps, *map(printable, [self.verdict, *self.warnings])]))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


class Question:
    """Two ids, and what the result itself says about them."""

    def __init__(self, lists: NamedLists, id: object, neighbour: object) -> None:
        """Either id may be a name."""
        self.lists = lists
        id = lists.owner_meant(id)
        self.list = lists.find(id)
        listed = [] if self.list is None else ids.spelled(self.list.column(1))
        neighbour = neighbour if neighbour in listed else lists.listed_meant(neighbour)
        self.keys = (_key(id, lists.folder.id_type), _key(neighbour, lists.listed_type))
        """Each as an array of one key."""
        neighbour_id = ids.from_keys(self.keys[1], lists.listed_type)
        self.labels = (
            lists.owner_label(ids.from_keys(self.keys[0], lists.folder.id_type)),
            lists.labels(neighbour_id)[0],
        )
        [text] = ids.spelled(neighbour_id)
        self.row = self.list.slice(listed.index(text), 1) if self.list and text in listed else None

    def stored(self, column: str) -> Any:
        """The pair's value in the result, or None if it is not listed."""
        return None if self.row is None else self.row[column][0].as_py()

    @property
    def cut(self) -> float | None:
        """The last score of a list that is full."""
        if self.list is None or len(self.list) < self.lists.manifest.settings["top"]:
            return None
        return float(self.list["score"][-1].as_py())

    def listed(self) -> str:
        owner, neighbour = self.labels
        length = len(self.list or ())
        return (
            f"{neighbour} is number {self.stored('rank'):,} of {length:,} in the list of {owner}."
        )

    def unlisted(self, reason: str) -> str:
        owner, neighbour = self.labels
        return f"{neighbour} is not in the list of {owner}: {reason}."

    def below_the_cut(self, score: float) -> str | None:
        """The reason, if --top accounts for a pair of this score having no rank."""
        if self.cut is None or (score > self.cut and not agree(score, self.cut)):
            return None
        place = f"the cut (--top {self.lists.manifest.settings['top']})"
        if agree(score, self.cut):
            return f"it ties with the score at {place}, {number(self.cut)}, and lower ids go first"
        return f"its score, {number(score)}, is below the score at {place}, {number(self.cut)}"


def agree(one: float, other: float) -> bool:
    """Whether two scores are equal but for rounding: sums have float32's precision."""
    return abs(one - other) <= 5e-7 * max(abs(one), abs(other))


def _key(id: object, id_type: IdType) -> Keys:
    key = pa.array([ids.parse_key(id, id_type)], ids.key_type(id_type))
    try:
        ids.from_keys(key, id_type)
    except pa.ArrowInvalid:
        raise InputError(f"{id!r} cannot be an id here: the ids are {id_type}.") from None
    return key
