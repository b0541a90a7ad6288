import os

from tests.benchmarks.peers import glue


def nearest(by_cause, by_user, k):
    """The call behind `ItemKNNScorer.train`, without its `Dataset`. It leaves self-pairs out."""
    os.environ["LK_NUM_THREADS"] = str(glue.CORES)
    import pyarrow as pa
    from lenskit import _accel
    from lenskit.data.matrix import SparseRowArray
    from lenskit.parallel import ensure_parallel_init

    ensure_parallel_init()
    sides = (SparseRowArray.from_scipy(each) for each in (by_user, by_cause))
    chunks = _accel.knn.compute_similarities(*sides, by_user.shape, 1e-30, k - 1, None)
    return SparseRowArray.from_array(pa.chunked_array(chunks).combine_chunks()).to_scipy()


glue.run(nearest, needs_pandas=True)
