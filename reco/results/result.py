"""A finished result, as Python code sees it.

Some imports wait for the method that needs them: `evaluate` loads Dask, `explain` the models, and
the plots and the report matplotlib, which is an extra.
"""

import copy
import threading
from contextlib import nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from reco.config.commands import Evaluate, Export, Resources, Writing
from reco.config.jobs import defaults
from reco.config.options import names as option_names
from reco.config.options import pick, refuse_unknown
from reco.engine.sources import rereadable
from reco.errors import InputError
from reco.progress import silenced
from reco.results.explain.explanation import Explanation
from reco.results.export import STDOUT, export
from reco.results.names import NamedLists
from reco.results.report.markup import notebook_view
from reco.results.report.statistics import Summary, summarise
from reco.storage import files
from reco.storage.result_folder import ResultFolder
from reco.types import Location, Source

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from reco.serving.recommender import Recommender

_LOADING = threading.Lock()


class Result:
    """The lists in a result folder. Get one from `reco.open`, or from the job that wrote it."""

    def __init__(self, folder: ResultFolder, names: Source | None = None) -> None:
        self._folder = folder
        self._lists = NamedLists(folder, names)
        self._temporary: object = None
        """Keeps a temporary folder alive."""
        self._in_memory: Recommender | None = None

    @property
    def path(self) -> str:
        return files.shown(self._folder.uri)

    @property
    def sources(self) -> list[str]:
        """Where the input was. Empty if it was a frame."""
        return list(self._folder.manifest.sources)

    @property
    def settings(self) -> dict[str, Any]:
        """Every option that decided the rows."""
        manifest = self._folder.manifest
        options = defaults(manifest.job)
        return copy.deepcopy({n: value for n, value in manifest.settings.items() if n in options})

    @property
    def counts(self) -> dict[str, int]:
        """Rows read, skipped and merged, users, items, lists and rows written."""
        return dict(self._folder.manifest.counts)

    def show(self, id: object) -> pa.Table:
        """One list as an Arrow table, best first. Raises InputError if the id has no list.

        Here and in `explain`, a name may stand for an id if the result was opened with `names`.
        """
        return self._lists.named(self._lists.require(self._lists.owner_meant(id)))

    def recommend(self, ids: object, top: int = 10, exclude: object = ()) -> pa.Table:
        """What `reco recommend` would give a user who has the items `ids`, as an Arrow table.

        `ids` is a list, or a mapping from id to weight. Unknown ids are skipped, and those in
        `exclude` are not recommended. The first call loads all the lists. Threads may share them.
        """
        from reco.serving.recommender import Recommender  # It loads the engine.

        with _LOADING if self._in_memory is None else nullcontext():
            self._in_memory = self._in_memory or Recommender(self._folder)
        table = self._in_memory.recommend(ids, top, exclude)
        return self._lists.named(table, (self._folder.manifest.id_column, "because"))

    def to_arrow(self) -> pa.Table:
        """All the lists as one Arrow table, in memory."""
        return self._lists.named(pa.concat_tables(self._folder.tables()))

    def to_pandas(self) -> "DataFrame":
        """All the lists as one pandas frame, in memory."""
        return self.to_arrow().to_pandas(integer_object_nulls=True)

    def explain(
        self, id: object, neighbour: object, *, source: Source | None = None
    ) -> Explanation:
        """Why `neighbour` is or is not in the list of `id`, worked out again from the input.

        `source` is that input, needed only if it was a frame or has moved.
        """
        from reco.results.explain.pair import explain

        with rereadable(source) as source:
            return explain(self._lists, id, neighbour, source)

    def evaluate(
        self, test: Source, *, source: Source | None = None, **options: object
    ) -> dict[str, Any]:
        """Recall, NDCG, precision, hit rate, MRR and coverage against held-out rows.

        The best sellers' figures are under "baseline" and "recent_baseline", and "gain" compares
        with the stronger. All come again under "known_users", for the users that the result's input
        has. `source` gives that input if it was a frame or has moved. The options are the flags of
        `reco evaluate`, such as `at`.
        """
        from reco.results.evaluate import evaluate_result

        refuse_unknown(options, option_names(Evaluate, Resources))
        settings, resources = pick(Evaluate, options), pick(Resources, options)
        execution = resources.execution(self._folder.uri)
        with (
            silenced(resources.quiet),
            rereadable(test, execution) as test,
            rereadable(source, execution) as source,
        ):
            return evaluate_result(self._lists, test, source, settings, resources)

    def export(self, file: Location, *, pairs: bool = False, overwrite: bool = False) -> None:
        """Write all the lists to one .csv or .jsonl file, or as CSV to stdout for "-"."""
        uri = STDOUT if file == STDOUT else files.absolute(file)
        export(self._lists, uri, Export(pairs=pairs, overwrite=overwrite))

    def report(self, file: Location | None = None, *, overwrite: bool = False) -> str:
        """Write one HTML page, by default beside the result, and return its path."""
        from reco.results.report.page import write_report

        if file is None and self._temporary:
            raise InputError("This result is temporary, so give the report a file of its own.")
        base, mark, query = self._folder.uri.partition("?")
        beside = f"{self._folder.uri}.html" if files.is_local(base) else f"{base}.html{mark}{query}"
        uri = beside if file is None else files.absolute(file)
        write_report(self._lists, uri, Writing(overwrite=overwrite).overwrite)
        return files.shown(uri)

    def plot(self, kind: Literal["scores", "lengths", "most_listed", "stages"]) -> "Figure":
        """One of the report's charts, as a matplotlib figure."""
        from reco.results.report import plots

        summed_up = {
            "scores": plots.scores,
            "lengths": plots.lengths,
            "most_listed": plots.most_listed,
        }
        refuse_unknown([kind], [*summed_up, "stages"], "plot")
        if kind == "stages":
            return plots.stages(self._lists)
        return summed_up[kind](self._lists, self._summary)

    def plot_neighbourhood(self, id: object, top: int = 12) -> "Figure":
        """The first `top` of one list around its owner, as a matplotlib figure."""
        from reco.results.report import plots

        return plots.neighbourhood(self._lists, self._lists.owner_meant(id), top)

    @cached_property
    def _summary(self) -> Summary:
        return summarise(self._lists)

    def _repr_html_(self) -> str:
        return notebook_view(self._lists)

    def __repr__(self) -> str:
        return f"<reco.Result {self.path}: {self._lists.headline}>"
