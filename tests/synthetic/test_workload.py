import numpy as np
import pytest

from reco.synthetic import workload
from reco.synthetic.workload import TOPICS, Workload

pytestmark = pytest.mark.slow


def work_per_row(user_ids):
    counts = np.unique(user_ids, return_counts=True)[1]
    return (counts**2).sum() / counts.sum()


def test_scale_1_has_the_published_figures():
    plan = Workload.plan(1, seed=0)
    assert plan.sizes.sum() == pytest.approx(911e6, rel=0.001)
    assert (plan.users, len(plan.sizes), plan.sizes.max()) == (150e6, 600_000, 3.5e6)
    assert np.mean(plan.sizes == 1) == 0.15
    assert len(np.unique(plan.cause_ids)) == 600_000 < plan.cause_ids.max() * 0.7


def test_scale_one_tenth_is_as_hard_as_described():
    plan = Workload.plan(0.1, seed=0)
    assert (plan.users, len(plan.sizes)) == (15e6, 189_737)
    assert np.median(plan.sizes) == pytest.approx(65, abs=2)
    user_ids, _ = plan.part(5)
    assert 18 <= work_per_row(user_ids) < 19.5
    assert np.mean(np.diff(user_ids) > 0) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("scale", [0.00001, 0.000037, 0.0003])
@pytest.mark.parametrize("part_rows", [20_000, workload.PART_ROWS])
def test_the_parts_add_up_to_the_plan_without_repeats(monkeypatch, scale, part_rows):
    monkeypatch.setattr(workload, "PART_ROWS", part_rows)
    plan = Workload.plan(scale, seed=3)
    user_ids, cause_ids = np.hstack([plan.part(number) for number in range(plan.parts)])
    assert np.array_equal(np.unique(user_ids), np.arange(1, plan.users + 1))
    assert np.array_equal(np.bincount(cause_ids)[plan.cause_ids], plan.sizes)
    assert len(np.unique(user_ids << 32 | cause_ids)) == len(user_ids)


def test_one_topic_holds_seven_tenths_of_a_users_memberships():
    plan = Workload.plan(0.001, seed=0)
    user_ids, cause_ids = plan.part(0)
    index_of = np.zeros(plan.cause_ids.max() + 1, int)
    index_of[plan.cause_ids] = np.arange(len(plan.cause_ids))
    shares = []
    for user in np.flatnonzero(np.bincount(user_ids) >= 15)[:300]:
        causes = index_of[cause_ids[user_ids == user], None]
        covers = (np.arange(TOPICS) - plan.first_topics[causes]) % TOPICS < plan.topic_counts[
            causes
        ]
        shares.append(covers.mean(axis=0).max())
    assert np.mean(shares) == pytest.approx(0.7, abs=0.05)
