"""Files, ids and the result folder, on a local disk or an object store."""
