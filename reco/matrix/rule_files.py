"""A job's rules: which items may be listed, and what the catalogue says of each.

In each method, `catalogue` holds the ascending keys of the job's items, and `id_column` is the
input's own name for them, which the files may use too.
"""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.reading import TextFormat
from reco.config.rules import IN_PYTHON, CatalogueFile, InPython, cap_of
from reco.errors import InputError
from reco.inputs import frames
from reco.kernels.allowed import Allowed, SharedValues
from reco.kernels.matrices import Csr
from reco.matrix import side_files
from reco.matrix.catalogue import Catalogue, Matcher, attribute
from reco.progress import say
from reco.storage import files, ids, keys
from reco.storage.manifest import MANIFEST
from reco.types import Array, IdType, Keys, Mask, Source
from reco.units import counted

_MOST_PINS = 100
_SIDE_FILES = ("exclude", "items", "pin", "skip")


@dataclass(frozen=True)
class Rules:
    """A job's rules, with the version of their files that it records."""

    settings: CatalogueFile
    sources: dict[str, Source]
    """By option: an absolute location, or the table that was given in Python."""
    fingerprints: list[str]

    @classmethod
    def open(cls, settings: CatalogueFile, absent: Container[str] = ()) -> "Rules":
        """`absent` names options whose file is known not to be there yet."""
        named = {n: getattr(settings, n, None) for n in _SIDE_FILES if n not in absent}
        sources = {name: side_source(name, given) for name, given in named.items() if given}
        return cls(settings, sources, [_fingerprint(*each) for each in sources.items()])

    @property
    def files(self) -> dict[str, str]:
        return {name: uri for name, uri in self.sources.items() if isinstance(uri, str)}

    @property
    def recorded(self) -> dict[str, str]:
        shown = {name: files.shown(uri) for name, uri in self.files.items()}
        return dict.fromkeys(self.sources, IN_PYTHON) | shown

    def allowed(self, catalogue: Keys, id_type: IdType, id_column: str) -> Allowed:
        """What `--exclude`, `--only`, `--same` and `--different` allow."""
        listable = ~self._excluded(catalogue, id_type, id_column)
        only, same, different = (
            getattr(self.settings, name, None) or [] for name in ("only", "same", "different")
        )
        if not (only or same or different):
            return Allowed(listable)
        wanted = [attribute(name, "--same") for name in same]
        wanted += [attribute(name, "--different") for name in different]
        with self._items(catalogue, id_type, id_column) as (file, matcher):
            facts = file.facts(matcher, only, wanted, spelled=False)

        total, present = f"of the input's {len(catalogue):,} ids", facts.present
        meets = np.logical_and.reduce([present, *facts.meets.values()])
        if lacking := np.count_nonzero(~present):
            say(f"--items lacks {lacking:,} {total}, which therefore fail every rule.")
        if only:
            failing = np.count_nonzero(present & ~meets)
            say(f"--only {' and '.join(only)} keeps {failing:,} {total} out of the lists.")
        for name in same:
            if blank := np.count_nonzero(present & (facts.values[name].codes.lengths == 0)):
                say(f"{blank:,} {total} have no {name!r} in --items, and so share it with none.")
        sets = ([facts.values[name].codes for name in names] for names in (same, different))
        return _with_groups(listable & meets, present, *sets)

    def values(
        self,
        column: str,
        flag: str,
        catalogue: Keys,
        id_type: IdType,
        id_column: str,
        *,
        split: bool = True,
        spelled: bool = True,
    ) -> tuple[Csr, pa.Array]:
        """Each item's ascending value codes in a column of `--items`, and each code's spelling.

        An item that is blank or lacking has none. Unless `split`, a cell of text is one value.
        Unless `spelled`, the spellings are left out, and the column's bulk then takes no memory.
        """
        wanted = attribute(column, flag, "values" if split else "cell")
        with self._items(catalogue, id_type, id_column) as (file, matcher):
            found = file.facts(matcher, (), [wanted], spelled=spelled).values[column]
        return found.codes, found.spellings

    def numbers(
        self, column: str, flag: str, catalogue: Keys, id_type: IdType, id_column: str
    ) -> Array:
        """Each item's number in a column of `--items`, as float64. NaN if blank or lacking."""
        with self._items(catalogue, id_type, id_column) as (file, matcher):
            return file.numbers(matcher, column, flag)

    def ids(self, id_type: IdType, id_column: str) -> Keys:
        """The ascending keys of all the ids in `--items` that can be of `id_type`."""
        with self.unchanged():
            batches = Catalogue(self.sources["items"], self.settings, id_type, id_column).batches(
                []
            )
            return keys.union([pa.nulls(0, ids.key_type(id_type)), *(each for each, _ in batches)])

    def named_items(self, catalogue: Keys, id_type: IdType, id_column: str) -> Keys:
        """The ascending keys of all that `--exclude` or a rule on `--items` can say anything of.

        Files whose ids are not those of `catalogue` are refused, as by the other methods.
        """
        about, named = (catalogue, id_type, id_column), [catalogue[:0]]
        self.allowed(*about)
        rules = vars(self.settings)
        if columns := [
            *((name, "--seen-by") for name in rules.get("seen_by") or ()),
            *((cap_of(cap)[0], "--at-most") for cap in rules.get("at_most") or ()),
        ]:
            self.values(*columns[0], *about, spelled=False)
        elif rules.get("boost"):
            self.numbers(rules["boost"], "--boost", *about)
        if columns or rules.get("boost") or rules.get("only"):
            named.append(self.ids(id_type, id_column))
        return keys.union([*named, *map(keys.distinct, self._excluded_keys(*about))])

    def pins(self, catalogue: Keys, id_type: IdType, id_column: str) -> Keys:
        """The distinct keys in `--pin`, in its order. The catalogue need not have them."""
        pins, matcher = pa.nulls(0, ids.key_type(id_type)), Matcher(catalogue, id_type)
        if "pin" in self.sources:
            columns = [side_files.id_column("--pin", id_type, id_column)]
            text = TextFormat(encoding=self.settings.encoding)
            with self.unchanged():
                found = side_files.keyed_batches(
                    self.sources["pin"], columns, id_type, lambda _: catalogue, text
                )
                pins = pa.concat_arrays([pins, *(given for given, _ in found)]).unique()
            matcher.places(pins)
            matcher.refuse_lost_zeros("--pin")
        if len(pins) > _MOST_PINS:
            raise InputError(f"--pin has {len(pins):,} ids, and the most is {_MOST_PINS}.")
        if len(new := keys.without(pins, catalogue)):
            self._check_new_pins(new, catalogue, id_type, id_column)
        return pins

    def _check_new_pins(self, new: Keys, catalogue: Keys, id_type: IdType, id_column: str) -> None:
        """An id that has no rows is a new product, or else a slip that would top every list."""
        if "items" in self.sources:
            new = keys.without(new, self.ids(id_type, id_column))
        if not len(new):
            return
        name = ids.spelled(ids.from_keys(new[:1], id_type))[0]
        is_slip = "items" in self.sources and not getattr(self.settings, "only", None)
        if ids.is_text(id_type):
            folded = (pc.utf8_lower(ids.from_keys(each, id_type)) for each in (new, catalogue))
            if (is_miscased := keys.is_among(*folded)).any():
                name, is_slip = ids.from_keys(new, id_type)[is_miscased.argmax()].as_py(), True
        if is_slip:
            raise InputError(
                f"--pin has the id {name!r}, which neither the input nor --items has. Check its "
                "spelling and letter case."
            )
        say(f"--pin has {counted(len(new), 'id')} that the input lacks, such as {name!r}.")

    def counts(self, id_type: IdType, id_column: str) -> dict[str, int]:
        """For the guard: lists can stay full although most of a catalogue's export is missing."""
        return {"catalogue": len(self.ids(id_type, id_column))} if "items" in self.sources else {}

    def _excluded(self, catalogue: Keys, id_type: IdType, id_column: str) -> Mask:
        matcher = Matcher(catalogue, id_type)
        if "exclude" in self.sources:
            for given in self._excluded_keys(catalogue, id_type, id_column):
                matcher.places(given)
            matcher.refuse_lost_zeros("--exclude")
            say(f"Excluding {matcher.present.sum():,} of the input's ids from the lists.")
        return matcher.present

    def _excluded_keys(self, catalogue: Keys, id_type: IdType, id_column: str) -> Iterator[Keys]:
        if "exclude" in self.sources:
            source, encoding = self.sources["exclude"], self.settings.encoding
            with self.unchanged():
                yield from side_files.id_batches(
                    source, id_type, lambda _: catalogue, encoding, id_column
                )

    @contextmanager
    def _items(
        self, catalogue: Keys, id_type: IdType, id_column: str
    ) -> Iterator[tuple[Catalogue, Matcher]]:
        """One reading of `--items`, which is refused if its ids are not the input's."""
        source, matcher = self.sources["items"], Matcher(catalogue, id_type)
        with self.unchanged():
            yield Catalogue(source, self.settings, id_type, id_column, lambda _: catalogue), matcher
        matcher.refuse_lost_zeros("--items")
        if len(catalogue) and not matcher.present.any():
            has = f"ids such as {matcher.stray!r}" if matcher.stray else "no row with such an id"
            raise InputError(
                f"--items: {self.recorded['items']} has none of the input's ids, such as "
                f"{matcher.name(0)!r}. It has {has}. Export it again, or choose its id column with "
                "--items-id."
            )

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Refuse if what the block has read may not be the version that is recorded."""
        try:
            yield
        finally:
            for (name, source), recorded in zip(
                self.sources.items(), self.fingerprints, strict=True
            ):
                if isinstance(source, str) and _fingerprint(name, source) != recorded:
                    raise InputError(
                        f"--{name}: {files.shown(source)} changed during the run. "
                        "Run again once it is at rest."
                    )


def side_source(name: str, given: str) -> Source:
    """What the option `name` holds, as an absolute location or a table."""
    if isinstance(given, InPython):
        given.content = side_files.in_memory(given.content)  # An iterator can be read only once.
        return given.content
    if given == IN_PYTHON:
        raise InputError(
            f"`{name}` was a Python object, which a result does not keep. Give it again."
        )
    return files.absolute(given)


def _fingerprint(name: str, source: Source) -> str:
    """By content, so that an export that is written again unchanged causes no new run."""
    if not isinstance(source, str):
        return frames.content_hash(source)
    if files.exists(manifest := files.join(source, MANIFEST)):
        source = manifest  # It has the checksums of a result's other files.
    if not (entries := files.list_files(source)):
        raise InputError(f"--{name}: {files.shown(source)} does not exist.")
    return f"{files.checksum(_chunks(entries)):08x}"


def _chunks(entries: list[files.Entry]) -> Iterator[bytes]:
    for entry in entries:
        with files.open_file(entry.uri) as file:
            yield from files.chunks_of(file)


def _with_groups(listable: Mask, present: Mask, same: list[Csr], different: list[Csr]) -> Allowed:
    """A column with one value at most for each item is a group, which the kernels test faster."""
    groups: dict[bool, list[Array]] = {True: [], False: []}
    shared = []
    for must_share, codes in [*((True, c) for c in same), *((False, c) for c in different)]:
        has_value = codes.lengths > 0
        ruled = has_value if must_share else present
        listable = listable & ruled
        if codes.lengths.max(initial=0) > 1:
            shared.append(SharedValues.build(codes, must_share, ruled))
            continue
        own = np.cumsum(~has_value) + int(codes.columns.max(initial=0))  # Blanks all differ.
        own[has_value] = codes.columns
        groups[must_share].append(np.where(ruled, own, -1).astype(np.int32))
    combined = _combined(groups[True]) if groups[True] else None
    return Allowed(listable, combined, tuple(groups[False]), tuple(shared))


def _combined(columns: list[Array]) -> Array:
    """One group for each combination of these groups, and −1 where any is missing."""
    groups = np.stack(columns, axis=1)
    combinations = np.unique(groups, axis=0, return_inverse=True)[1].ravel()
    return np.where((groups >= 0).all(axis=1), combinations, -1).astype(np.int32)
