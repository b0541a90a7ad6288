from similaripy import dot_product

from tests.benchmarks.peers import glue


def nearest(by_cause, by_user, k):
    return dot_product(
        by_cause, by_user, k=k, verbose=False, format_output="csr", num_threads=glue.CORES
    )


glue.run(nearest)
