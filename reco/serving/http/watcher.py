"""Following a result folder and the rules' files, as the nightly job replaces them."""

import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import pyarrow as pa

from reco.cluster.machine import return_freed_memory
from reco.config.options import declarations, pick
from reco.config.rules import InPython, ListRules
from reco.errors import Replaced
from reco.models.fitted import with_defaults_of
from reco.progress import say, silenced, warn
from reco.serving.http.answers import Answers
from reco.storage import files
from reco.storage.manifest import MANIFEST
from reco.storage.result_folder import ResultFolder
from reco.units import counted

_LOCAL_SECONDS, _REMOTE_SECONDS = 0.25, 2
_LEAST_RETRY_SECONDS = 2
_FILES = [name for name, declared in declarations(ListRules).items() if declared.is_data]


class Watcher:
    """`answers` is always whole: a new version takes its place only once all of it is read."""

    answers: Answers

    def __init__(self, uri: str, rules: Mapping[str, object], memory: int) -> None:
        self._uri, self._rules, self._memory = uri, dict(rules), memory
        self._locations = [uri]
        self.problem: str | None = None
        """Why the newest version is not the one being served."""
        self._load(None)

    def _load(self, earlier: Answers | None) -> None:
        while True:
            with suppress(Replaced):
                self.answers = self._opened(earlier)
                break
        self.problem = None
        about = self.answers.about
        say(f"Loaded {about['folder']}: {counted(about['lists'], 'list')}.")

    def _opened(self, earlier: Answers | None) -> Answers:
        # Each stamp is taken before its file is read, so that no change is missed.
        self._read = _stamp(self._uri)
        folder, rules = ResultFolder.open(self._uri), self._rules
        is_model = folder.manifest.job == "fit"
        settings = pick(ListRules, with_defaults_of(folder, rules) if is_model else rules)
        given = {name: it for name in _FILES if (it := getattr(settings, name))}
        # These keep their content, which may have come from an iterator.
        rules |= {name: it for name, it in given.items() if isinstance(it, InPython)}
        paths = [files.absolute(it) for it in given.values() if not isinstance(it, InPython)]
        self._locations = [self._uri, *paths]
        self._read += _stamp(*paths)
        with silenced(earlier is not None):
            return Answers(folder, settings, rules.get("seen"), self._memory, earlier)

    @contextmanager
    def watching(self, quiet: bool) -> Iterator[None]:
        stop = threading.Event()
        threading.Thread(target=self._watch, args=[stop, quiet], daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _watch(self, stop: threading.Event, quiet: bool) -> None:
        """Load what has changed and is at rest. After a failure, try again now and then."""
        seconds = _LOCAL_SECONDS if all(map(files.is_local, self._locations)) else _REMOTE_SECONDS
        stamp, retry = self._read, math.inf
        while not stop.wait(seconds):
            started = time.monotonic()
            try:
                before, stamp = stamp, _stamp(*self._locations)
                if stamp != before or (stamp == self._read and started < retry):
                    continue
                with silenced(quiet):
                    self._load(self.answers)
                retry = math.inf
            except Exception as error:  # Whatever went wrong, the version in hand still serves.
                if (problem := str(error) or type(error).__name__) != self.problem:
                    warn(f"Still serving the version of {self.answers.about['loaded']}. {problem}")
                self.problem, self._read, now = problem, stamp, time.monotonic()
                retry = now + max(_LEAST_RETRY_SECONDS, 10 * (now - started))
            pa.default_memory_pool().release_unused()
            return_freed_memory()


def _stamp(*locations: str) -> list[files.Entry]:
    """Sizes and times that change when these files do. A manifest stands for its whole result."""
    stamp = []
    for location in locations:
        is_result = files.exists(manifest := files.join(location, MANIFEST))
        stamp += files.list_files(manifest if is_result else location)
    return stamp
