"""Exact "people who joined this also joined" lists from membership data of any size."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reco.errors import InputError, RecoError, RunError
from reco.version import VERSION

if TYPE_CHECKING:
    from reco.api import (
        diff,
        fit,
        generate,
        import_lists,
        popular,
        publish,
        pull,
        recommend,
        similar,
        split,
        suggest,
        tune,
    )
    from reco.api import open as open
    from reco.job_file import run
    from reco.results.result import Result
    from reco.serving.http.server import serve
    from reco.serving.recommender import Recommender
    from reco.serving.redis.live import LiveGraph

__version__ = VERSION
__all__ = [
    "InputError",
    "LiveGraph",
    "RecoError",
    "Recommender",
    "Result",
    "RunError",
    "diff",
    "fit",
    "generate",
    "import_lists",
    "popular",
    "publish",
    "pull",
    "recommend",
    "run",
    "serve",
    "similar",
    "split",
    "suggest",
    "tune",
]

# `from reco import *` must not replace the built-in `open`.
_PUBLIC = [*__all__, "open"]
_OUTSIDE_API = {
    "Recommender": "reco.serving.recommender",
    "run": "reco.job_file",
    "serve": "reco.serving.http.server",
    "LiveGraph": "reco.serving.redis.live",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `reco --help` does not wait for NumPy and Arrow.
    if name not in _PUBLIC:
        raise AttributeError(f"module 'reco' has no attribute {name!r}")
    return getattr(import_module(_OUTSIDE_API.get(name, "reco.api")), name)


def __dir__() -> list[str]:
    return [*_PUBLIC, "__version__"]
