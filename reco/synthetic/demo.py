"""A small synthetic data set whose lists can be judged by eye. Every cause is invented."""

import numpy as np
import pyarrow as pa

# Topic, then its two circles. People keep mostly to one circle, and less strictly to its topic.
TOPICS = {
    "oceans": (
        ["Protect the Whales", "Dolphin Watch", "Sea Turtle Rescue", "Seal Sanctuary Friends"],
        ["Plastic-Free Seas", "Beach Clean-Up Crew", "Coral Reef Revival", "End Overfishing"],
    ),
    "pets": (
        ["Adopt a Shelter Dog", "Homes for Greyhounds", "Close Puppy Mills", "Old Dogs' Home"],
        ["Stray Cat Rescue", "Foster a Kitten", "Barn Cat Project", "Vet Bills for Cats"],
    ),
    "learning": (
        ["Books for Every Child", "Keep Our Library Open", "Reading Buddies", "Adult Literacy Now"],
        ["Coding After School", "Science Fair Fund", "Laptops for Pupils", "Maths Mentors"],
    ),
    "health": (
        ["Run Against Cancer", "Early Cancer Screening", "Wigs for Patients", "Rides to Chemo"],
        ["Talk About Depression", "Night Helpline", "Counselling for All", "Calm Minds at Work"],
    ),
    "climate": (
        ["Solar on Every Roof", "Community Wind Power", "Life After Coal", "Insulate Old Homes"],
        ["Plant a Million Trees", "Guard Ancient Forests", "Rewild the Hills", "Meadows for Bees"],
    ),
    "poverty": (
        ["Stock the Food Bank", "Free School Breakfasts", "Soup Kitchen Crew", "Share Spare Food"],
        ["A Bed for Everyone", "Winter Night Shelter", "Fair Rents Now", "Coats for the Homeless"],
    ),
    "arts": (
        ["Music in Every School", "Youth Orchestra Fund", "Save the Jazz Club", "Village Choirs"],
        ["Restore the Old Theatre", "Plays in the Park", "Young Playwrights", "Drama for All"],
    ),
    "transport": (
        ["Safe Bike Lanes", "Cycle to School", "Bike Repair Café", "Car-Free Sundays"],
        ["Bring Back Night Trains", "Free Buses", "Trams for Our Town", "Step-Free Stations"],
    ),
}

_USERS = 20_000
_CIRCLE_SIZE = 4
_TOPIC_SIZE = 2 * _CIRCLE_SIZE
_CHANCE_IN_CIRCLE, _CHANCE_IN_TOPIC, _CHANCE_ELSEWHERE = 0.5, 0.15, 0.015


def demo_data() -> tuple[pa.Table, pa.Table]:
    """Memberships (`user_id`, `cause_id`) and names (`cause_id`, `name`), the same every time.

    Cause ids run from 1 in the order of `TOPICS`, so 1, 9, 17 ... each open a topic.
    """
    names = [name for circles in TOPICS.values() for circle in circles for name in circle]
    random = np.random.default_rng(0)
    causes = np.arange(len(names))
    favourites = random.integers(len(names), size=(_USERS, 1))
    chances = np.select(
        [favourites // size == causes // size for size in (_CIRCLE_SIZE, _TOPIC_SIZE)],
        [_CHANCE_IN_CIRCLE, _CHANCE_IN_TOPIC],
        _CHANCE_ELSEWHERE,
    )
    appeal = random.uniform(0.75, 1.2, len(names))
    user_index, cause_index = np.nonzero(random.random(chances.shape) < chances * appeal)
    return (
        pa.table({"user_id": user_index + 1, "cause_id": cause_index + 1}),
        pa.table({"cause_id": causes + 1, "name": names}),
    )
