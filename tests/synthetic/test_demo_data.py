import numpy as np

from reco.synthetic.demo import TOPICS, demo_data


def test_each_causes_nearest_are_its_circle_and_then_its_topic():
    memberships, names = demo_data()
    name_of = dict(zip(*names.to_pydict().values(), strict=True))
    id_of = {name: cause for cause, name in name_of.items()}
    users, causes = (column.to_numpy() for column in memberships.columns)
    matrix = np.zeros((users.max() + 1, causes.max() + 1))
    matrix[users, causes] = 1
    common = matrix.T @ matrix
    for first, second in TOPICS.values():
        for circle, sister in [(first, second), (second, first)]:
            for name in circle:
                nearest = [name_of[cause] for cause in np.argsort(-common[id_of[name]])[:8]]
                assert (set(nearest[:4]), set(nearest[4:])) == (set(circle), set(sister))
