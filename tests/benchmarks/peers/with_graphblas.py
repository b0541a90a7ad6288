import graphblas
from scipy.sparse import vstack

from tests.benchmarks.peers import glue

_ROWS_AT_ONCE = 4096


def nearest(by_cause, by_user, k):
    """It has no product that keeps only the largest, so rows are multiplied and cut in blocks."""
    graphblas.ss.config["nthreads"] = glue.CORES
    right, blocks = graphblas.io.from_scipy_sparse(by_user), []
    for begin in range(0, by_cause.shape[0], _ROWS_AT_ONCE):
        left = graphblas.io.from_scipy_sparse(by_cause[begin : begin + _ROWS_AT_ONCE])
        scores, columns = (left @ right).new().ss.sort(graphblas.binary.gt)
        width = min(k, by_user.shape[1])
        bounds, _, scores = scores[:, :width].new().to_csr()
        columns = columns[:, :width].new().to_csr()[2]
        shape = left.nrows, by_user.shape[1]
        blocks.append(type(by_user)((scores, columns.astype(int), bounds.astype(int)), shape))
    return vstack(blocks, "csr")


glue.run(nearest)
