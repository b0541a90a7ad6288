"""A finished result, as Python code sees it.

Every job returns one, so whatever only some methods need is imported inside them.
"""

import copy
from functools import cached_property
from typing import Any

import pyarrow as pa

from reco.results.lists import Lists
from reco.storage import files
from reco.storage.result_folder import ResultFolder


class Result:
    """The lists in a result folder. Get one from `reco.open`, or from the job that wrote it."""

    def __init__(self, folder: ResultFolder, names: Any = None) -> None:
        self.folder = folder
        self._names = names

    @cached_property
    def _lists(self) -> Lists:
        return Lists(self.folder, self._names)

    @property
    def path(self) -> str:
        return files.shown(self.folder.uri)

    @property
    def settings(self) -> dict[str, Any]:
        """Every option that decided the rows."""
        return copy.deepcopy(self.folder.manifest.settings)

    @property
    def counts(self) -> dict[str, int]:
        """Rows read, skipped and merged, users, causes, lists and rows written."""
        return dict(self.folder.manifest.counts)

    def show(self, id: Any) -> Any:
        """One list as an Arrow table, best first. Raises InputError if the id has no list."""
        return self._lists.named(self._lists.require(id))

    def to_arrow(self) -> Any:
        """All the lists as one Arrow table, in memory."""
        return self._lists.named(pa.concat_tables(self.folder.tables()))

    def to_pandas(self) -> Any:
        """All the lists as one pandas frame, in memory."""
        return self.to_arrow().to_pandas(integer_object_nulls=True)

    def __repr__(self) -> str:
        return f"<reco.Result {self.path}: {self._lists.headline}>"
