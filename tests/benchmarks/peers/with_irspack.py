from tests.benchmarks.peers import glue


def nearest(by_cause, by_user, k):
    """The call behind `CosineKNNRecommender`. It transposes for itself, and takes only float64."""
    from irspack.recommenders.knn import CosineSimilarityComputer

    computer = CosineSimilarityComputer(by_user.T, 0.0, False, glue.CORES)
    return computer.compute_similarity(by_cause, k).tocsr()


glue.run(nearest, "float64", needs_pandas=True)
