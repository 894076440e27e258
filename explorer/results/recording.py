"""A recording: one case's trials on a real GPU, in one Parquet file that also holds the CUDA source they ran.
Its space is the configs that it holds, so it outlives any edit to the kernel."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from explorer.model.config import Config
from explorer.model.space import Space
from explorer.model.trial import Phase
from explorer.paths import write_file
from explorer.results.parts import parquet_bytes
from explorer.results.schema import Row, to_table
from explorer.results.store import read_rows


@dataclass(frozen=True)
class Recording:
    trials: dict[Config, Row]
    finalists: dict[Config, Row]
    rivals: dict[str, Row]

    @classmethod
    def read(cls, path: Path) -> "Recording":
        rows = read_rows(path)
        return cls(
            {row.config: row for row in rows if row.phase == Phase.SEARCH},
            {row.config: row for row in rows if row.phase == Phase.RUNOFF},
            {row.variant: row for row in rows if row.phase == Phase.RIVAL},
        )

    @property
    def sample_row(self) -> Row:
        return next(iter(self.trials.values()))

    @property
    def space(self) -> Space:
        defaults = [config for config, row in self.finalists.items() if row.extras.get("default")]
        return Space.of(self.trials, defaults)


def _without_paths(row: Row) -> Row:
    if not row.definition:
        return row
    folder = f"{Path(row.definition).parent}/"
    return replace(row, definition="", extra=row.extra.replace(folder, ""), message=row.message.replace(folder, ""))


def write_recording(path: Path, rows: list[Row], sources: Mapping[str, str]) -> None:
    table = to_table(list(map(_without_paths, rows))).replace_schema_metadata({"sources": json.dumps(dict(sources))})
    write_file(path, parquet_bytes(table))
