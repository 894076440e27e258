"""Best configs as JSON: the format of exports, of the shipped configs and of the per-user index that calls read."""

import json
import math
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from explorer.errors import ExplorerError, InputError, refuse_newer
from explorer.model.config import Config, Value
from explorer.model.dtypes import dtype_name
from explorer.paths import data_folder, read_file, write_atomically

if TYPE_CHECKING:
    from explorer.results.schema import Row
    from explorer.results.standing import Standing

FORMAT = 1
MAX_BYTES = 64 << 20


class Best(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, allow_inf_nan=False)

    problem: str
    shape: list[int]
    dtype: str
    options: dict[str, Value] = {}
    device: str
    variant: str
    params: dict[str, Value]
    time_us: float | None = None
    interval_us: tuple[float, float] | None = None
    rivals_us: dict[str, float] = {}
    source_digest: str = ""
    family: str = ""
    axes: dict[str, int] = {}
    cache_mode: str = "cold"
    timestamp: float = 0.0

    @field_validator("problem", "device", "variant")
    @classmethod
    def _plain_spaces(cls, text: str) -> str:
        return " ".join(text.split())

    @field_validator("dtype")
    @classmethod
    def _spell_dtype(cls, text: str) -> str:
        with suppress(InputError):  # a later explorer may know more dtypes
            return dtype_name(text)
        return text

    @classmethod
    def of(cls, standing: "Standing") -> "Best":
        return cls.of_row(standing.winner, [*standing.rivals, *filter(None, [standing.read])])

    @classmethod
    def of_row(cls, row: "Row", rivals: Iterable["Row"] = ()) -> "Best":
        case = row.case
        return cls(
            **{name: getattr(row, name) for name in ("problem", "dtype", "device", "variant", "family", "cache_mode")},
            shape=list(case.shape),
            options=dict(case.options),
            axes=dict(case.axes),
            params=dict(row.config.params),
            time_us=round(row.time_us or 0, 3),
            interval_us=(round(row.time_low_us or 0, 3), round(row.time_high_us or 0, 3)),
            rivals_us={rival.variant: round(rival.time_us, 3) for rival in rivals if rival.time_us},
            source_digest=row.source_digest,
            timestamp=round(row.timestamp, 3),
        )

    @property
    def config(self) -> Config:
        return Config(self.variant, self.params)

    @property
    def key(self) -> tuple[object, ...]:
        return self.problem, tuple(self.shape), self.dtype, frozenset(self.options.items()), self.device


class Index(BaseModel):
    model_config = ConfigDict(extra="allow")

    format: int
    configs: list[Best]
    definitions: dict[str, str] = {}  # problem -> its file. Only the user's own index is ever asked for these.


def user_index_path() -> Path:
    return data_folder() / "configs.json"


def read_index(path: Path) -> Index:
    try:
        document = json.loads(read_file(path, MAX_BYTES))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    if isinstance(document, dict) and isinstance(document.get("format"), int):
        refuse_newer(path, document["format"], FORMAT)
    try:
        return Index.model_validate(document)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        raise InputError(
            f"{path} is not a file of configs: {'.'.join(map(str, first['loc']))}: {first['msg']}"
        ) from None


def read_user_index() -> Index:
    path = user_index_path()
    return read_index(path) if path.exists() else Index(format=FORMAT, configs=[])


def configs_json(configs: Iterable[Best], **more: object) -> str:
    """One config a line, so that a changed file makes a readable diff."""
    lines = ",\n".join(f"  {json.dumps(best.model_dump())}" for best in configs)
    rest = "".join(f",\n{json.dumps(name)}: {json.dumps(value)}" for name, value in more.items())
    return f'{{"format": {FORMAT}, "configs": [\n{lines}\n]{rest}}}\n'


def remember(standing: "Standing", spared_digests: Collection[str] = ()) -> None:
    """Put a winner in the user's index, unless that holds a faster config, timed on one of the spared sources."""
    from filelock import FileLock

    path, best = user_index_path(), Best.of(standing)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            index = read_user_index()
            configs = {each.key: each for each in index.configs}
            held = configs.get(best.key)
            is_spared = held and held.source_digest in spared_digests and held.cache_mode == best.cache_mode
            if not (held and is_spared and (held.time_us or math.inf) < standing.time_us):
                configs[best.key] = best
            if (definition := standing.winner.extras["definition"]) != best.problem:
                index.definitions[best.problem] = definition
            write_atomically(path, configs_json(configs.values(), definitions=index.definitions).encode())
    except OSError as error:
        raise ExplorerError(f"cannot update {path}: {error.strerror}; EXPLORER_DATA names another folder") from None
