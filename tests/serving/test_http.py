"""`reco serve` as a process, asked by a real client. Tests share servers where they can."""

import http.client
import os
import shutil
import signal
import socket
import sys
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pyarrow as pa
import pytest

import reco
from tests.http_server import eventually, serving
from tests.results.folders import recommend_part, similar_part, write_folder

pytestmark = pytest.mark.slow
TOKEN = "correct-horse-battery"
ODD_IDS = ["a/b", "/", "a//b/", "a b", " a", "100%", "%2F", "a+b", "?x=1#y", "..", "a\nb", "a\n"]
ODD_IDS += ["茶碗", "чай", "شاي", "🍵", '"\\', "007", "7", "lists/a"]
# Some lists end in, start in or span several of the server's blocks of 2,048 rows.
LENGTHS = {-5: 1, 1: 2047, 2: 1, 4: 5000, 6: 3, 2**60 + 1: 2}


def listed(reply):
    assert reply.status_code == 200, reply.text
    return [item["id"] for item in reply.json()["items"]]


def refusal(reply, status):
    assert reply.status_code == status, reply.text
    return reply.json()["detail"]


def store(folder, lists):
    """From {id: [neighbour, ...]}, by a real job's commit. The last of each scores 1."""
    rows = [(id, it, len(its) - n) for id, its in lists.items() for n, it in enumerate(its)]
    table = pa.table(list(zip(*rows, strict=True)), names=["sku", "other", "score"])
    return reco.import_lists(table, folder, overwrite=True, max_drop="off", quiet=True)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """Similar items with text ids, and no token."""
    lists = {id: [(f"{id}!", 2), ("z", 1)] for id in sorted([*ODD_IDS, "a"], key=str.encode)}
    with serving(write_folder(tmp_path_factory.mktemp("plain"), [similar_part(lists)])) as server:
        yield server


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """Users' lists with integer ids, behind a token, served from Python with a rule."""
    lists = [(user, [2**60 + n for n in range(length)]) for user, length in LENGTHS.items()]
    last = recommend_part(dict(lists[5:]), because=pa.array([None, 9]))
    parts = [recommend_part(dict(lists[:5])), last[:0], last]
    folder = write_folder(tmp_path_factory.mktemp("private"), parts, "recommend")
    code = "import reco, sys; reco.serve(reco.open(sys.argv[1]), port=0, exclude=iter([2**60 + 2]))"
    with serving(folder, token=f"{TOKEN}\n", program=["-c", code]) as server:
        yield server
        assert TOKEN not in server.log.read_text()


@pytest.mark.parametrize("id", ODD_IDS)
def test_any_text_is_an_id(plain, id):
    assert listed(plain.stored(id)) == listed(plain.live([id])) == [f"{id}!", "z"]


def test_replies(plain):
    entry = {"id": "a!", "score": 2, "because": None, "reason": None}
    assert plain.stored("a", top=1).json() == {"items": [entry]}
    assert plain.live(["a"], top=1).json()["items"][0]["because"] == "a"
    assert listed(plain.client.get("/lists/a/b")) == ["a/b!", "z"]
    assert listed(plain.live([7])) == ["7!", "z"]
    assert listed(plain.live([])) == listed(plain.live(["unknown"])) == []
    assert "'b'" in refusal(plain.stored("b"), 404)


@pytest.mark.parametrize(("user", "length"), LENGTHS.items())
def test_each_list_is_whole_and_its_integers_are_strings(private, user, length):
    assert listed(private.stored(user)) == [str(2**60 + n) for n in range(length) if n != 2]


def test_a_stored_because_is_a_string_or_null(private):
    assert [item["because"] for item in private.stored(2**60 + 1).json()["items"]] == [None, "9"]


@pytest.mark.parametrize("id", [-6, 0, 3, 7, 2**60, 2**62, 2**70, "01", "x", ""])
def test_an_id_without_a_list_is_not_found(private, id):
    assert "no list" in refusal(private.stored(id), 404)


def test_top_cuts_what_the_rules_leave(private):
    assert listed(private.stored(4, top=3)) == [str(2**60 + n) for n in (0, 1, 3)]
    assert len(listed(private.stored(6, top=1000))) == 2


def test_users_lists_cannot_answer_live(private):
    assert "reco fit" in refusal(private.live([1]), 409)
    assert private.health()["result"]["live"] is False


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "Invalid JSON"),
        (b'{"ids": ["a"', "Invalid JSON"),
        (b'{"ids": ["\xff"]}', "Invalid JSON"),
        (rb'{"ids": ["\ud800"]}', "Invalid JSON"),
        (b"[" * 100_000, "Invalid JSON"),
        (b'["a"]', "object"),
        (b"{}", "ids: Field required"),
        (b'{"ids": "a"}', "ids: "),
        (b'{"ids": ["a", 1.5]}', "ids.1: "),
        (b'{"ids": [true]}', "string or a whole number"),
        (b'{"ids": {"a": "1"}}', "ids.a: "),
        (b'{"ids": {"a": -1}}', "weight"),
        (b'{"ids": {"a": NaN}}', "weight"),
        (b'{"ids": [], "topp": 1}', "topp: "),
        (b'{"ids": [], "top": 0}', "top: "),
        (b'{"ids": [], "top": 1001}', "1000"),
        (b'{"ids": [%s1]}' % (b"1," * 1000), "at most 1000 "),
        (b'{"ids": [], "among": [%s1]}' % (b"1," * 10_000), "at most 10000 "),
        (b'{"ids": [], "exclude": [null]}', "exclude.0: "),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_faulty_body_is_refused_with_its_cause(plain, body, cause):
    assert cause in refusal(plain.client.post("/recommend", content=body), 400)


def test_a_client_may_offer_http_2(plain):
    offer = {"Connection": "Upgrade", "Upgrade": "h2c"}
    assert listed(plain.client.post("/recommend", json={"ids": ["a"]}, headers=offer))[0] == "a!"


def test_a_request_at_the_limits_is_answered(plain):
    among = list(map(str, range(10_000)))
    assert len(listed(plain.live(["a"] * 1000, top=1000, among=among))) == 1000


@pytest.mark.parametrize("rest", ["%ff", "a?top=0", "a?top=1001", "a?top=x", "a?user=1"])
def test_a_faulty_url_is_refused(plain, rest):
    assert refusal(plain.client.get(f"/lists/{rest}"), 400)


def test_a_large_body_is_refused_before_it_is_read(plain):
    in_chunks = plain.client.post("/recommend", content=iter([b" " * 600_000] * 2))
    assert "1,048,576 bytes" in refusal(in_chunks, 413)
    url = plain.client.base_url
    with closing(http.client.HTTPConnection(url.host, url.port, timeout=5)) as connection:
        connection.request("POST", "/recommend", headers={"Content-Length": str(10**9)})
        assert connection.getresponse().status == 413


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:80", 200), ("[::1]:80", 200), ("shop.test", 403), ("127.0.0.1.shop.test", 403)],
)
def test_without_a_token_the_host_must_be_this_machine(plain, private, host, status):
    assert plain.client.get("/lists/a", headers={"Host": host}).status_code == status
    assert private.client.get("/lists/1", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize("given", [b"", b"Bearer", b"Bearer \xe9", f"Bearer {TOKEN[:-1]}", TOKEN])
def test_only_the_token_opens_the_data(private, given):
    def ask(method, path):
        return private.client.request(method, path, headers={"Authorization": given})

    for method, path in [("GET", "/lists/1"), ("GET", "/lists/3"), ("POST", "/recommend")]:
        assert "Bearer" in refusal(ask(method, path), 401)
    assert ask("GET", "/health").json() == {"status": "ok"}
    assert "/openapi.json" in ask("GET", "/docs").text


def test_the_openapi_page_describes_the_routes(private):
    schema = httpx.get(private.client.base_url.join("/openapi.json"), trust_env=False).json()
    assert list(schema["paths"]) == ["/lists/{id}", "/recommend", "/health"]
    body = schema["paths"]["/recommend"]["post"]["requestBody"]["content"]["application/json"]
    assert list(body["schema"]["properties"]) == ["ids", "top", "exclude", "among", "user"]
    assert "$ref" not in str(body)
    assert schema["components"]["securitySchemes"]["token"]["scheme"] == "bearer"


@contextmanager
def under_load(*requests):
    """Repeats the requests during the block. Yields the set of lists, or failures, that came."""
    seen, done = set(), threading.Event()

    def repeat():
        while not done.wait(0.002):
            for request in requests:
                try:
                    seen.add(tuple(listed(request())))
                except Exception as error:
                    seen.add(repr(error))

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield seen
    finally:
        done.set()
        thread.join()


def test_replacements_fail_no_request(tmp_path):
    out, gone = tmp_path / "out", tmp_path / "gone.txt"
    first = store(out, {"a": ["b", "x"]})
    damaged = store(tmp_path / "next", {"a": ["d", "x"]}).path
    part = next(Path(damaged).glob("lists/*"))
    whole = part.read_bytes()
    part.write_bytes(whole[:20] + bytes([whole[20] ^ 1]) + whole[21:])
    gone.write_text("x\n")

    def is_stale(cause):
        health = server.health()
        return health["status"] == "stale" and cause in health["problem"]

    with (
        serving(first.path, "--exclude", gone) as server,
        under_load(lambda: server.stored("a"), lambda: server.live(["a"])) as seen,
    ):
        before = eventually(lambda: seen and server.health())
        store(out, {"a": ["c", "x"]})
        eventually(lambda: ("c",) in seen)
        assert server.health()["result"]["fingerprint"] != before["result"]["fingerprint"]

        shutil.rmtree(out)
        os.rename(damaged, out)
        eventually(lambda: is_stale("checksum"))
        assert listed(server.stored("a")) == listed(server.live(["a"])) == ["c"]
        (out / "lists" / part.name).write_bytes(whole)
        eventually(lambda: ("d",) in seen and server.health()["status"] == "ok")

        gone.unlink()
        eventually(lambda: is_stale("gone.txt does not exist"))
        gone.write_text("d\n")
        eventually(lambda: listed(server.stored("a")) == listed(server.live(["a"])) == ["x"])

        shutil.rmtree(out)
        write_folder(out, [recommend_part({"a": ["y"]})], "recommend")
        eventually(lambda: is_stale("cannot answer live"))
        if sys.platform == "linux":  # The copies of earlier versions have been let go.
            held = map(os.path.realpath, Path(f"/proc/{server.process.pid}/fd").iterdir())
            assert sum(name.endswith("(deleted)") for name in held) == 1
    assert seen <= {("b",), ("c",), ("d",), ("x",)}


def test_a_catalogue_that_was_cut_short_is_not_loaded(tmp_path):
    result = store(tmp_path / "out", {"a": list("bcd")})
    (items := tmp_path / "items.csv").write_text("sku,stock\na,1\nb,1\nc,1\nd,1\n")
    with serving(result.path, "--items", items, "--only", "stock>0") as server:
        items.write_text("sku,stock\na,1\nb,1\n")
        eventually(lambda: "2 ids, 50.0% fewer" in (server.health().get("problem") or ""))
        assert listed(server.stored("a")) == list("bcd")
        items.write_text("sku,stock\na,1\nb,0\nc,1\n")
        eventually(lambda: listed(server.stored("a")) == ["c"])


def test_rules_hold_on_the_stored_lists_of_a_result_too_large_to_hold(tmp_path):
    result = store(tmp_path / "out", {"a": list("bcdefgh"), "p": ["c"], "b": ["c"]})
    (items := tmp_path / "items.csv").write_text(
        "sku,parent,in_stock,margin\na,A,1,\nb,A,1,\nc,C,0,\nd,D,1,\ne,D,1,\nf,F,1,0\ng,G,1,10\n"
        "h,H,1,\np,P,1,\n"
    )
    (pins := tmp_path / "pins.txt").write_text("p\n")
    rules = ["--items", items, "--only", "in_stock", "--at-most", "parent=1", "--pin", pins]
    rules += ["--boost", "margin", "--seen-by", "parent"]
    with serving(result.path, "--memory", "1kB", *rules) as server:
        found = [(it["id"], it["score"], it["reason"]) for it in server.stored("a").json()["items"]]
        assert found == [("p", 40, "pinned"), ("g", 20, None), ("d", 5, None), ("h", 1, None)]
        assert listed(server.stored("a", top=2)) == listed(server.stored("a"))[:2]
        assert listed(server.stored("p")) == []
        assert "--memory" in refusal(server.live(["a"]), 409)
        server.process.terminate()
        assert server.process.wait(10) == -signal.SIGTERM


def test_a_model_answers_as_the_recommender_does(tmp_path):
    rows = [(user, (user * user + n) % 12) for user in range(30) for n in range(4)]
    log = pa.table(list(zip(*rows, strict=True)), names=["user_id", "cause_id"])
    (items := tmp_path / "items.csv").write_text(
        "id,parent\n" + "".join(f"{n},p{n // 2}\n" for n in range(12))
    )
    (sent := tmp_path / "sent.csv").write_text("user,sku\nann,2\nann,3\n")
    model = reco.fit(log, tmp_path / "model", items=items, features="parent", quiet=True)
    recommender = reco.Recommender(model, at_most="parent=1", skip=sent)
    with serving(model.path, "--at-most", "parent=1", "--skip", sent) as server:
        for ids, more in [
            ([1, "4"], {}),
            ({"1": 1, "9": 4.5}, {"top": 3, "exclude": [10]}),
            ([1], {"user": "ann"}),
            ([1], {"among": [99, 2, 7]}),
            ([], {}),
        ]:
            expected = [
                (str(row["cause_id"]), row["score"], row["because"], row["reason"])
                for row in recommender.recommend(ids, **more).to_pylist()
            ]
            found = [it.values() for it in server.live(ids, **more).json()["items"]]
            assert expected and expected == [(i, s, b and int(b), r) for i, s, b, r in found]
        parents = [int(id) // 2 for id in listed(server.stored(1))]
        assert len(set(parents)) == len(parents) > 1
        assert "--skip holds for POST" in server.log.read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"port": 70_000}, "--port"),
        ({"pin": [1]}, "--pin cannot apply to stored lists.*reco recommend"),
        ({"skip": "yesterday"}, "--skip cannot apply"),
        ({"seen": "all"}, "--seen cannot apply"),
        ({"seen_by": "parent", "items": "items.csv"}, "--seen-by cannot apply"),
        ({"only": "in_stock"}, "needs --items"),
    ],
)
def test_it_refuses_to_start(tmp_path, options, cause):
    folder = write_folder(tmp_path, [recommend_part({1: [2]})], "recommend")
    with pytest.raises(reco.InputError, match=cause):
        reco.serve(folder, **{"port": 0} | options)


@pytest.mark.parametrize(("host", "cause"), [("127.0.0.1", "in use"), ("0.0.0.0", "needs a token")])
def test_it_refuses_to_listen(tmp_path, monkeypatch, host, cause):
    monkeypatch.setenv("RECO_TOKEN", " ")
    # The port is taken, so that nothing listens beyond loopback even if the check is broken.
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(reco.InputError, match=cause),
    ):
        reco.serve(tmp_path, host=host, port=taken.getsockname()[1])


def test_a_token_that_no_header_can_hold_is_refused_unquoted(tmp_path, monkeypatch):
    monkeypatch.setenv("RECO_TOKEN", "open sesame")
    with pytest.raises(reco.InputError, match="ASCII") as refused:
        reco.serve(tmp_path, port=0)
    assert "sesame" not in str(refused.value)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(reco.InputError, match=r"pip install .*\[serve\]"):
        reco.serve(tmp_path, port=0)
