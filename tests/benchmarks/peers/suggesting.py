"""`reco suggest` as a DuckDB self-join: `python -m tests.benchmarks.peers.suggesting INPUT OUT`."""

import sys
from pathlib import Path

import duckdb

source, out = sys.argv[1:]
Path(out, "lists").mkdir(parents=True)
database = duckdb.connect(config={"preserve_insertion_order": False})
database.read_parquet(f"{source}/*.parquet" if Path(source).is_dir() else source).to_view("input")
database.execute("CREATE TABLE edges AS SELECT DISTINCT #1 AS node, #2 AS target FROM input")
# `max` with a count keeps a heap for each node, which is faster than a window's full sort.
lists = database.sql("""
    WITH scores AS (
        SELECT first.node, second.target, count(*) AS score
        FROM edges first JOIN edges second ON first.target = second.node
        WHERE first.node <> second.target GROUP BY ALL HAVING score > 1
    ),
    best AS (
        SELECT node, max({'score': score, 'negated': -target}, 50) AS list
        FROM scores ANTI JOIN edges USING (node, target) GROUP BY node
    ),
    ranked AS (
        SELECT node, generate_subscripts(list, 1) AS rank, unnest(list, recursive := true) FROM best
    )
    SELECT node AS node_id, -negated AS suggested_id, rank, score::DOUBLE AS score FROM ranked
""")
lists.write_parquet(str(Path(out, "lists", "part-0.parquet")))
