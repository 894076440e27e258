"""Tells problems of one name apart, by where each is defined, and follows a project that has moved."""

import json
import os
from collections import defaultdict
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from explorer.catalog import built_in, has_moved

COLUMNS = ("problem", "definition", "run_id", "source_digest", "extra")


def stored_relative(table: pa.Table, folder: Path) -> pa.Table:
    """A part gives each path from the results folder, so a project may be moved or copied with its results."""
    paths = [path and os.path.relpath(path, folder.resolve()) for path in table["definition"].to_pylist()]
    return _with_definitions(table, pa.array(paths, pa.string()))


def resolved(table: pa.Table, folder: Path) -> pa.Table:
    """The rows, which come oldest first, with the absolute path of each one's definition."""
    run = pc.binary_join_element_wise(*(pc.fill_null(table[name], "") for name in COLUMNS[:3]), "\n")
    keyed = pa.table({"run": run, "digest": table["source_digest"]})
    digests_by_run = keyed.group_by("run", use_threads=False).aggregate([("digest", "distinct")])
    has_locator = pc.and_(pc.is_null(table["definition"]), pc.match_substring(table["extra"], '"definition"'))
    extras = dict(zip(run.filter(has_locator).to_pylist(), table["extra"].filter(has_locator).to_pylist(), strict=True))
    runs, home = [], folder.resolve()
    digests: dict[str, dict[str, set[str]]] = defaultdict(dict)  # Each problem's latest path comes last.
    for key, own in zip(digests_by_run["run"].to_pylist(), digests_by_run["digest_distinct"].to_pylist(), strict=True):
        problem, path, _ = key.split("\n", 2)
        # Before the column existed, only a run's finalists said where their problem was.
        path = path or json.loads(extras.get(key, "{}")).get("definition", "").rpartition(":")[0]
        path = path and os.path.normpath(home / path)
        digests[problem][path] = digests[problem].pop(path, set()) | set(filter(None, own))
        runs.append((problem, path))
    now = {(problem, path): _path_now(problem, path, digests[problem]) for problem, path in set(runs)}
    paths = pa.array([now[each] or None for each in runs], pa.string())
    return _with_definitions(table, paths.take(pc.index_in(run, digests_by_run["run"].combine_chunks())))


def _path_now(problem: str, path: str, digests: dict[str, set[str]]) -> str:
    if len(digests) == 1 or (not path and built_in(problem)):
        return path
    known = list(filter(None, digests))
    candidates = list(filter(os.path.exists, known)) or known[-1:]
    successors = [each for each in candidates if has_moved(path, digests[path], digests[each].copy)]
    return successors[0] if len(successors) == 1 else path


def _with_definitions(table: pa.Table, paths: pa.Array) -> pa.Table:
    return table.set_column(table.schema.get_field_index("definition"), "definition", paths)
