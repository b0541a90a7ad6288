import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Without these, pyarrow's S3 client would ask the cloud's metadata address for credentials.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="test-key",
    AWS_SECRET_ACCESS_KEY="test-secret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
)
os.environ.pop("DASK_SCHEDULER_ADDRESS", None)
# As the command does. Its threads would spin against those of the tests that run alongside.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Importing a cluster manager copies its default settings here, and otherwise to the user's home.
_DASK_CONFIG = tempfile.TemporaryDirectory(prefix="reco-tests-")
os.environ["DASK_CONFIG"] = _DASK_CONFIG.name

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Slow unmarked: benchmarks, property tests, and what uses a process or real data."""
    costly = {"cli", "redis_server", "s3_server", "postgres", "reference_data"}
    for item in items:
        is_long = item.path.parent.name == "benchmarks" or hasattr(item.obj, "hypothesis")
        if is_long or costly & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def reference_data():
    if not os.environ.get("RECO_REFERENCE_DATA"):
        pytest.skip("RECO_REFERENCE_DATA is not set")
    return Path(os.environ["RECO_REFERENCE_DATA"]).resolve()


@pytest.fixture(scope="session")
def need():
    """`need(condition, reason)` skips on a user's machine, and fails in CI, which must run all."""

    def check(condition, reason):
        if not condition:
            (pytest.fail if os.environ.get("RECO_NO_SKIPS") else pytest.skip)(reason)

    return check


@pytest.fixture(scope="session")
def cli():
    """Run the `reco` command as a process and check its exit status."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "reco", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run
