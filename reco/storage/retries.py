"""Telling a passing storage error from a lasting one, and waiting it out."""

import errno
import re
import time
from collections.abc import Callable
from typing import TypeVar

from reco.errors import RunError

R = TypeVar("R")

PAUSES = (0.5, 1, 2, 4, 8)

_NETWORK_DISK_ERRORS = {errno.EAGAIN, errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ECONNRESET}
# Arrow gives an object store's errors as text only.
_STORE_ERRORS = re.compile(
    r"NETWORK_CONNECTION|SLOW_DOWN|THROTTLING|INTERNAL_FAILURE|SERVICE_UNAVAILABLE|REQUEST_TIMEOUT"
    r"|HTTP status (408|429|50[0234])|UNAVAILABLE|DEADLINE_EXCEEDED"
)


class Unreachable(RunError):
    """A store that has never answered this process. It ends a command, but a task tries again."""


def is_passing(error: OSError | Unreachable) -> bool:
    if isinstance(error, Unreachable):
        return True
    if error.errno is not None:
        return error.errno in _NETWORK_DISK_ERRORS
    return bool(_STORE_ERRORS.search(str(error)))


def retried(
    action: Callable[[], R], may_pass: Callable[[OSError | Unreachable], bool] = is_passing
) -> R:
    """Run an action that is safe to repeat. A full disk or denied access fails at once."""
    for pause in PAUSES:
        try:
            return action()
        except (OSError, Unreachable) as error:
            if not may_pass(error):
                raise
        time.sleep(pause)
    return action()
