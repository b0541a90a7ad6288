"""The times of `reco recommend`: the present, who counts as active, and how old a row is."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from reco.config.recommend import Recommend
from reco.engine.stages import Run
from reco.errors import InputError
from reco.inputs.times import parse_time
from reco.matrix.user_matrix import Weighing
from reco.progress import say
from reco.storage import files
from reco.units import parse_duration

_MICROSECONDS = 1_000_000
_EARLIEST, _LATEST = int(np.iinfo(np.int64).min), int(np.iinfo(np.int64).max)


@dataclass(frozen=True)
class Timing:
    """Times are in microseconds, and None where they were not given."""

    now: int | None
    since: int | None
    window: float | None
    half_life: float | None
    is_dated: bool

    @classmethod
    def of(cls, settings: Recommend) -> "Timing":
        window, half_life = (
            None if (seconds := parse_duration(text or "")) is None else seconds * _MICROSECONDS
            for text in (settings.active_since, settings.half_life)
        )
        now = None if settings.now is None else parse_time(settings.now, "--now")
        since = None
        if settings.active_since is not None and window is None:
            try:
                since = parse_time(settings.active_since, "--active-since")
            except InputError as error:
                raise InputError(f"{error} An age is written like 90min, 24h or 7d.") from None
            if now is not None and since > now:
                raise InputError(
                    f"--active-since {settings.active_since} comes after --now {settings.now}."
                )
        return cls(now, since, window, half_life, settings.is_dated)

    @property
    def follows_clock(self) -> bool:
        """Whether the same input gives lists to other users as time goes by."""
        return self.window is not None and self.now is None

    def present(self, run: Run) -> int:
        """`--now`, or the clock when this run first began, which a resumed run must keep to."""
        if self.now is not None:
            return self.now
        if not self.is_dated and not self.follows_clock:
            return 0  # Nothing depends on it.
        if files.exists(record := run.uri("clock")):
            written, _, copy = files.read(record).to_pybytes().partition(b" ")
            if written.isdigit() and written == copy:
                began = datetime.fromtimestamp(int(written), UTC)
                say(f"Resuming with the time of the first attempt: {began:%Y-%m-%d %H:%M:%S} UTC.")
                return int(written) * _MICROSECONDS
        files.remove(
            run.uri("checkpoints")
        )  # Any that are there vouch for work at an unknown time.
        seconds = int(time.time())
        files.write(record, [b"%d %d" % (seconds, seconds)])  # Twice, so that damage shows.
        return seconds * _MICROSECONDS

    def weighing(self, present: int, newest_row: int | None) -> Weighing:
        since = self.since if self.window is None else max(present - int(self.window), _EARLIEST)
        window = None if since is None else (since, _LATEST if self.now is None else self.now)
        age_from = newest_row if self.now is None and newest_row is not None else present
        return Weighing(0.0, self.half_life, age_from, window)
