"""A stored trial. The same columns serve searched configs, finalists and rivals, and docs/formats.md explains each."""

import json
import operator
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import lru_cache, reduce
from typing import Any, TypedDict

import pyarrow as pa
import pyarrow.compute as pc

from explorer.model.case import Case, parse_shape, shape_text
from explorer.model.config import Config, Value
from explorer.model.goal import BURST, Goal, Load, Objective
from explorer.model.hardware import DeviceKind
from explorer.model.trial import FailedShape, Phase, Status, is_machines_fault, weaker_check

FORMAT = 1

SCHEMA = pa.schema(
    [
        ("format", pa.int32()),
        ("trial_id", pa.string()),
        ("run_id", pa.string()),
        ("timestamp", pa.float64()),
        ("elapsed_s", pa.float64()),
        ("phase", pa.string()),
        ("problem", pa.string()),
        ("family", pa.string()),
        ("shape", pa.string()),
        ("axes", pa.string()),
        ("dtype", pa.string()),
        ("options", pa.string()),
        ("device", pa.string()),
        ("variant", pa.string()),
        ("params", pa.string()),
        ("status", pa.string()),
        ("message", pa.string()),
        ("time_us", pa.float64()),
        ("time_low_us", pa.float64()),
        ("time_high_us", pa.float64()),
        ("samples_us", pa.list_(pa.float64())),
        ("bytes_moved", pa.int64()),
        ("flops", pa.float64()),
        ("registers", pa.int32()),
        ("spill_bytes", pa.int32()),
        ("shared_bytes", pa.int32()),
        ("occupancy", pa.float64()),
        ("compile_ms", pa.float64()),
        ("source_digest", pa.string()),
        ("cache_mode", pa.string()),
        ("sm_clock_mhz", pa.int32()),
        ("memory_clock_mhz", pa.int32()),
        ("warnings", pa.list_(pa.string())),
        ("driver", pa.string()),
        ("compiler", pa.string()),
        ("torch_version", pa.string()),
        ("extra", pa.string()),
        ("definition", pa.string()),
        ("load", pa.string()),
        ("objective", pa.string()),
        ("energy_mj", pa.float64()),
        ("energy_low_mj", pa.float64()),
        ("energy_high_mj", pa.float64()),
        ("samples_mj", pa.list_(pa.float64())),
        ("power_w", pa.float64()),
    ]
)

# Rows that agree on these, and on their definition and goal, are of one case and may be compared.
CASE_COLUMNS = ("problem", "shape", "dtype", "options", "device", "cache_mode")
CASE_KEY = (*CASE_COLUMNS, "definition", *Goal._fields)
IS_RIGHT = pc.field("status").isin([status.value for status in Status if status.is_right])


class Extras(TypedDict, total=False):
    """What the `extra` column holds. docs/formats.md describes each key."""

    rank: int
    tie: bool
    default: bool
    command: str
    definition: str
    hardware: dict[str, Any] | None
    narrowed: Any
    passed: dict[str, str]
    fails_at: list[FailedShape]
    timeout_s: float
    profile: list[dict[str, Any]]
    checked_against: str
    stand_in: str
    unit_of_work: dict[str, Value]
    work: float


@dataclass(frozen=True, kw_only=True, slots=True)  # A sweep holds every row of its case, and a dict is 1.5 KB.
class Row:
    format: int = FORMAT
    trial_id: str
    run_id: str
    timestamp: float
    elapsed_s: float = 0.0
    phase: Phase
    problem: str
    family: str = ""
    shape: str  # An example is "128,4096,4095".
    axes: str  # This is JSON, as are options, params and extra.
    dtype: str
    options: str = "{}"
    device: str
    variant: str
    params: str = "{}"
    status: Status
    message: str = ""
    time_us: float | None = None
    time_low_us: float | None = None
    time_high_us: float | None = None
    samples_us: list[float] = field(default_factory=list)
    bytes_moved: int | None = None
    flops: float | None = None
    registers: int | None = None
    spill_bytes: int | None = None
    shared_bytes: int | None = None
    occupancy: float | None = None
    compile_ms: float | None = None
    source_digest: str = ""
    cache_mode: str = "cold"
    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    warnings: list[str] = field(default_factory=list)
    driver: str = ""
    compiler: str = ""
    torch_version: str = ""
    extra: str = "{}"
    definition: str = ""
    load: Load = Load.BURST
    objective: Objective = Objective.TIME
    energy_mj: float | None = None
    energy_low_mj: float | None = None
    energy_high_mj: float | None = None
    samples_mj: list[float] = field(default_factory=list)
    power_w: float | None = None

    def __post_init__(self) -> None:
        """Parquet holds these as text."""
        for name, kind in (("phase", Phase), ("status", Status), ("load", Load), ("objective", Objective)):
            if type(value := getattr(self, name)) is not kind:
                object.__setattr__(self, name, kind(value))

    @property
    def config(self) -> Config:
        return _config(self.variant, self.params)

    @property
    def goal(self) -> Goal:
        return Goal(self.load, self.objective)

    @property
    def extras(self) -> Extras:
        return json.loads(self.extra)

    @property
    def basis(self) -> dict[str, Any]:
        """What its verdict rests on if not a reference, and what its time is for if not one call."""
        return {name: each for name, each in self.extras.items() if name in ("checked_against", "unit_of_work")}

    @property
    def caveats(self) -> list[str]:
        """What every output must say beside this trial's verdict and time."""
        extras, found = self.extras, []
        if against := extras.get("checked_against"):
            found.append(weaker_check(against))
        if unit := extras.get("unit_of_work"):
            values, work = ", ".join(f"{name}={value}" for name, value in unit.items()), extras["work"]
            found.append(
                f"times are for the work of one call at {values}: a call of {self.variant} does {work:.4g}x that"
            )
        return found

    @property
    def case(self) -> Case:
        shape = parse_shape(self.shape) if self.shape else ()
        return Case(self.problem, shape, self.dtype, json.loads(self.axes), json.loads(self.options))

    @property
    def is_verdict(self) -> bool:
        """It is False for a profile, and for a failure of the machine, which says nothing of the config."""
        return self.phase != Phase.PROFILE and (self.is_right or not is_machines_fault(self.message))

    @property
    def case_key(self) -> tuple[str, ...]:
        return tuple(getattr(self, column) for column in CASE_KEY)

    @property
    def version(self) -> tuple[object, ...]:
        """Times of one variant count together only if they agree on this. `History` picks the newest."""
        return self.source_digest, self.compiler, self.driver, frozenset(self.config.params), self.flops

    @property
    def is_right(self) -> bool:
        return self.status.is_right

    @property
    def time_if_right(self) -> float | None:
        return self.time_us if self.is_right else None

    @property
    def device_kind(self) -> DeviceKind:
        return DeviceKind.of(self.device)

    @property
    def is_measured(self) -> bool:
        return is_measured(self.device)


@lru_cache(maxsize=1 << 16)
def _config(variant: str, params: str) -> Config:
    return Config(variant, json.loads(params))


def is_measured(device: str) -> bool:
    """It is False for the emulator and for a replay, whose times say nothing of a GPU here."""
    return DeviceKind.of(device) is DeviceKind.GPU


assert [each.name for each in fields(Row)] == SCHEMA.names
# A part may lack any other column, since it may be older than that column.
REQUIRED_COLUMNS = [each.name for each in fields(Row) if each.default is MISSING and each.default_factory is MISSING]


def case_columns(case: Case) -> dict[str, str]:
    """A case as its rows spell it."""
    return {
        "problem": case.problem,
        "shape": shape_text(case.shape),
        "axes": json.dumps(dict(case.axes)),
        "dtype": case.dtype,
        "options": json.dumps(dict(case.options), sort_keys=True),
    }


def where_equal(columns: Iterable[str], values: Mapping[str, Any]) -> pc.Expression:
    return reduce(operator.and_, (pc.field(column) == values[column] for column in columns))


def with_goals(table: pa.Table) -> pa.Table:
    """Rows from before there were goals are of bursts that were tuned for time."""
    for name, default in BURST._asdict().items():
        table = table.set_column(table.schema.get_field_index(name), name, table[name].fill_null(default.value))
    return table


def places_by_case(table: pa.Table) -> list[list[int]]:
    """The numbers of each case's rows, in the table's order."""
    numbered = with_goals(table.select(CASE_KEY)).append_column("row", pa.array(range(len(table)), pa.int64()))
    return sorted(numbered.group_by(CASE_KEY, use_threads=False).aggregate([("row", "list")])["row_list"].to_pylist())


def to_table(rows: list[Row]) -> pa.Table:
    return pa.table({name: [getattr(row, name) for row in rows] for name in SCHEMA.names}, schema=SCHEMA)


def to_rows(table: pa.Table) -> list[Row]:
    """A null becomes its field's default."""
    blank = Row(**dict.fromkeys(REQUIRED_COLUMNS) | {"phase": Phase.SEARCH, "status": Status.OK})  # type: ignore[arg-type]
    columns = [
        pc.fill_null(column, getattr(blank, name)) if column.null_count and getattr(blank, name) is not None else column
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    return [Row(**record) for record in pa.table(columns, table.column_names).to_pylist()]
