"""Options alone: nothing here connects to anything."""

from datetime import timedelta

import pytest

from reco import InputError
from reco.config.options import pick
from reco.config.serving import OnRedis, Publish, Pull

URL = "redis://host.invalid"


@pytest.mark.parametrize(
    "url",
    [
        "host.invalid:6379",
        "http://:hunter2@host.invalid",
        "redis://",
        "redis://:hunter2@",
        "redis://:hunter2@host.invalid/likes",
        "redis://:hunter2@host.invalid:port",
        "redis://:hunter2/x@host.invalid",
        "redis://ann:12/hunter2@host.invalid",
        "redis://ann:12?hunter2@host.invalid",
        "redis://ann:12#hunter2@host.invalid",
        "redis://:[hunter2@host.invalid",
        "unix://",
        b"redis://:hunter2@host.invalid",
    ],
)
def test_an_unclear_url_is_refused_without_quoting_it(url):
    with pytest.raises(InputError, match=r"--redis: .*Write it like") as caught:
        OnRedis(redis=url)
    assert "hunter2" not in str(caught.value)


def test_there_is_no_default_server():
    with pytest.raises(InputError, match="--redis is required"):
        pick(Publish, {"name": "s"})


@pytest.mark.parametrize("ttl", [5400, "5400", "90m", "1.5h", timedelta(minutes=90)])
def test_ttl_forms(ttl):
    assert Publish(redis=URL, name="s", ttl=ttl).ttl == 5400


@pytest.mark.parametrize("ttl", [0, -1, 0.2, "soon", True, "999999d", float("inf")])
def test_bad_ttl(ttl):
    with pytest.raises(InputError, match="--ttl"):
        Publish(redis=URL, name="s", ttl=ttl)


@pytest.mark.parametrize("name", ["", 7, "\udcff"])
def test_bad_name(name):
    with pytest.raises(InputError, match="--name"):
        Publish(redis=URL, name=name)


@pytest.mark.parametrize("match", ["", "likes:1", r"likes:\*", "*:likes:*", "likes:*[0-9"])
def test_a_pattern_must_show_where_the_id_is(match):
    with pytest.raises(InputError, match="--match"):
        Pull(redis=URL, match=match)


def test_the_url_can_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("SITE_REDIS", URL)
    assert OnRedis(redis="$SITE_REDIS").redis == URL
    monkeypatch.delenv("SITE_REDIS")
    with pytest.raises(InputError, match="SITE_REDIS is not set"):
        OnRedis(redis="$SITE_REDIS")
