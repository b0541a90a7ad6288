"""The same lists from a SQL self-join, which DuckDB can spill to disk."""

import sys
from pathlib import Path

import duckdb

SCORES = {"common": "common::FLOAT", "cosine": "(common / sqrt(a.size * b.size))::FLOAT"}

source, out, measure, top = sys.argv[1:]
Path(out, "lists").mkdir(parents=True)
database = duckdb.connect(
    config={"preserve_insertion_order": False, "temp_directory": str(Path(out, "spilled"))}
)
database.read_parquet(f"{source}/*.parquet" if Path(source).is_dir() else source).to_view("input")
database.execute("CREATE TABLE memberships AS SELECT DISTINCT user_id, cause_id FROM input")
lists = database.sql(f"""
    WITH sizes AS (SELECT cause_id, count(*) AS size FROM memberships GROUP BY ALL),
    pairs AS (
        SELECT a.cause_id AS one, b.cause_id AS other, count(*) AS common
        FROM memberships a JOIN memberships b USING (user_id)
        WHERE a.cause_id <> b.cause_id GROUP BY ALL
    ),
    best AS (
        SELECT one,
            max({{'score': {SCORES[measure]}, 'similar_cause_id': other}}, {int(top)}) AS list
        FROM pairs JOIN sizes a ON a.cause_id = one JOIN sizes b ON b.cause_id = other GROUP BY one
    )
    SELECT one AS cause_id, generate_subscripts(list, 1) AS rank, unnest(list, recursive := true)
    FROM best
""")
lists.write_parquet(str(Path(out, "lists", "part-0.parquet")))
