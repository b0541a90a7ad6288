"""Result folders written by hand, so that a test states the very rows that it looks at."""

import pyarrow as pa

from reco.config.jobs import defaults
from reco.storage import files, ids
from reco.storage.manifest import LISTS, MANIFEST, Manifest
from reco.storage.parts import part_name, write_part
from reco.storage.result_folder import ResultFolder


def manifest_of(result):
    return ResultFolder.open(result.path).manifest


def write_folder(out, parts, job="similar", settings=None, sources=()):
    """Write tables as the parts of a result, and return its path."""
    out = files.absolute(out)
    written = [
        write_part(
            files.join(out, LISTS, part_name(number)),
            table,
            len(set(table.column(0).to_pylist())),
        )
        for number, table in enumerate(parts)
    ]
    required = {"lists": "lists"} if job == "recommend" else {}
    manifest = Manifest(
        job=job,
        reco_version="0",
        settings=defaults(job) | required | (settings or {}),
        sources=list(map(str, sources)),
        input_fingerprint="",
        fingerprint="",
        id_column=parts[0].column_names[0],
        id_type=ids.type_name(parts[0].schema.field(0).type),
        neighbour_column=parts[0].column_names[1],
        counts={
            "rows_read": 12,
            "memberships": 12,
            "users": 5,
            "causes": 4,
            "lists": sum(part.lists for part in written),
            "rows_written": sum(part.rows for part in written),
        },
        seconds={"read": 0.5, "score": 1.5},
        parts=written,
    )
    files.write(files.join(out, MANIFEST), [manifest.to_json()])
    return out


def similar_part(lists, id_type=None):
    """From {id: [(neighbour, score), ...]}."""
    rows = [(id, *row, rank) for id in lists for rank, row in enumerate(lists[id], 1)]
    id_type = id_type or (pa.array(list(lists)).type if lists else pa.int64())
    return pa.table(
        {
            "cause_id": pa.array([row[0] for row in rows], id_type),
            "similar_cause_id": pa.array([row[1] for row in rows], id_type),
            "rank": pa.array([row[3] for row in rows], pa.int32()),
            "score": pa.array([row[2] for row in rows], pa.float64()),
            "common": pa.array([1] * len(rows), pa.int64()),
        }
    )


def recommend_part(lists, because=None):
    """From {user: [cause, ...]}, with falling scores."""
    rows = [(user, cause, rank) for user in lists for rank, cause in enumerate(lists[user], 1)]
    causes = pa.array([row[1] for row in rows])
    return pa.table(
        {
            "user_id": [row[0] for row in rows],
            "cause_id": causes,
            "rank": pa.array([row[2] for row in rows], pa.int32()),
            "score": [1 / row[2] for row in rows],
            "because": pa.nulls(len(rows), causes.type) if because is None else because,
        }
    )
