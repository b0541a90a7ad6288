"""Generated ratings in the shape of MovieLens 20M: few items, busy users, a nearly full product."""

import math

import numpy as np
import pyarrow as pa

USERS, ITEMS, ROWS = 138_493, 26_744, 20_000_000
FEWEST_PER_USER = 20
_SIGMA = 1.25  # Of the users' log-normal activity. Gives work of about 1e10.
# Share of the items that are smaller, and the size there. The largest has half of the users.
_ITEM_SIZES = {
    0: 1,
    0.14: 1,
    0.25: 3,
    0.5: 18,
    0.75: 205,
    0.9: 1_300,
    0.95: 3_600,
    0.99: 14_400,
    0.999: 41_000,
    1: 67_000,
}


def dense_ratings(fraction: float = 1, seed: int = 0):
    """A table of `user_id` and `cause_id`, grouped by user as the real file is."""
    random = np.random.default_rng(seed)
    users, items = round(USERS * fraction), round(ITEMS * math.sqrt(fraction))
    activity = random.lognormal(sigma=_SIGMA, size=users)
    activity *= (ROWS / USERS - FEWEST_PER_USER) / activity.mean()
    counts = np.minimum(FEWEST_PER_USER + np.rint(activity).astype(int), items // 3)
    log_sizes = np.log(list(_ITEM_SIZES.values()))
    sizes = np.exp(np.interp(np.linspace(0, 1, items), list(_ITEM_SIZES), log_sizes))
    waits = (1 / _rates(sizes - 0.999, counts)).astype(np.float32)

    chosen = []
    for user, count in enumerate(counts):
        # A user rates the items that turn up first, each after an exponential wait.
        arrivals = random.standard_exponential(items, np.float32) * waits
        arrivals[user : user + 1] = 0  # So that every item has a rating.
        chosen.append(np.argpartition(arrivals, count)[:count].copy())
    item_ids = 1 + random.permutation(items * 5)[:items]
    user_ids = np.repeat(np.arange(1, users + 1), counts)
    return pa.table({"user_id": user_ids, "cause_id": item_ids.take(np.concatenate(chosen))})


def _rates(sizes, counts):
    """Arrival rates that give sizes in these proportions, though no one rates an item twice."""
    typical_counts = np.sort(counts)[:: max(1, len(counts) // 400)]
    rates, patience = sizes / sizes.sum(), typical_counts.astype(float)
    wanted = rates * typical_counts.sum()
    for _ in range(20):
        chances = -np.expm1(-np.outer(patience, rates))
        rates *= wanted / chances.sum(axis=0)
        chances = -np.expm1(-np.outer(patience, rates))
        patience *= typical_counts / chances.sum(axis=1)
    return rates
