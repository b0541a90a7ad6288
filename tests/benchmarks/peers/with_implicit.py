from implicit.nearest_neighbours import all_pairs_knn

from tests.benchmarks.peers import glue


def nearest(by_cause, by_user, k):
    """The call behind `CosineRecommender.fit`. It transposes for itself, and takes only float64."""
    lists = all_pairs_knn(by_user, k, show_progress=False, num_threads=glue.CORES)
    lists.eliminate_zeros()
    return lists.tocsr()


glue.run(nearest, "float64", needs_by_cause=False)
