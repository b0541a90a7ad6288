from sparse_dot_topn import sp_matmul_topn

from tests.benchmarks.peers import glue


def nearest(by_cause, by_user, k):
    return sp_matmul_topn(by_cause, by_user, top_n=k, n_threads=glue.CORES)


glue.run(nearest)
