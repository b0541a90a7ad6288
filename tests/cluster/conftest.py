import pytest

import reco


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Generated memberships. A module may write beside them."""
    folder = tmp_path_factory.mktemp("generated") / "data"
    reco.generate(folder, scale=0.0001)
    return folder
