"""The Postgres recipes of docs/nightly.md, as they are written there, on a real server."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import oracle
from tests.postgres_server import postgres  # noqa: F401

SECTION = (Path(__file__).parents[2] / "docs/nightly.md").read_text().split("## From Postgres")[1]
IDS = ["-5", "+A", "=B", "'@C", 'say "a, b"', "\\.", "two\nlines", "é"]
ROWS = [(user, id) for n, id in enumerate(IDS) for user in range(n + 1)]
TABLES = """
    create table likes (user_id bigint, cause_id text);
    create table pairs (cause_id text, similar_cause_id text, score float8);
    create table lists (cause_id text, similar_cause_id text, rank int, score float8, common int8);
    insert into pairs values ('old');
    insert into lists values ('old');
    create index on pairs (cause_id);
    create index on lists (cause_id);
    grant select on pairs, lists to public;
"""


@pytest.mark.slow
def test_both_recipes_are_exact_and_keep_the_table(postgres, tmp_path):  # noqa: F811
    from adbc_driver_postgresql import dbapi

    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"DATABASE_URL": postgres, "PATH": path}
    with dbapi.connect(postgres, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.executescript(TABLES)
        cursor.executemany("insert into likes values ($1, $2)", ROWS)
        for language, program in [("sh", "bash"), ("python", sys.executable)]:
            code = re.search(rf"```{language}\n(.*?)```", SECTION, re.S)[1]
            subprocess.run([program, "-c", code], cwd=tmp_path, env=environment, check=True)

        def rows(query):
            cursor.execute(query)
            return sorted(cursor.fetchall())

        expected = sorted(oracle.similar(ROWS))
        assert rows("table lists") == expected
        assert rows("table pairs") == [(a, b, score) for a, b, _, score, _ in expected]
        kept = "select relhasindex, relacl is not null from pg_class where relname in"
        assert rows(f"{kept} ('pairs', 'lists')") == [(True, True)] * 2
