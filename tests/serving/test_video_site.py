import os
from pathlib import Path

JOB = Path(__file__).parents[2] / "jobs" / "video-site.toml"


def test_pools_follow_the_likes(cli, redis_server, served, tmp_path):
    client = redis_server.client
    client.sadd("likes:ann", "cats", "dogs")
    client.sadd("likes:bob", "cats", "dogs", "owls", "yaks")
    client.sadd("likes:cy", "owls", *(f"fish-{n:02}" for n in range(12)))

    def run(*flags, status=0):
        environment = {**os.environ, "REDIS_URL": redis_server.url}
        cli("run", JOB, *flags, cwd=tmp_path, env=environment, status=status)
        return served("pool")

    # Ann and Bob share 2 videos of 4. Bob and Cy share 1 of 16, which is a quota of one video.
    first = run()
    assert first == {
        "ann": {"owls": 1 / 2, "yaks": 1 / 2},
        "bob": {"fish-00": 1 / 16},
        "cy": {"cats": 1 / 16},
    }
    client.sadd("likes:ann", "owls")
    client.delete("likes:cy")
    assert run(status=2) == first
    assert run("--max-drop", "off") == {"ann": {"yaks": 3 / 4}}
