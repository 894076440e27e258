"""Best configs as JSON: the format of exports, of the shipped configs and of the per-user index that calls read."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, cast

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from explorer.catalog import ambiguous, built_in, definition_of, definition_path, has_moved
from explorer.errors import ExplorerError, InputError, refuse_newer
from explorer.model.config import Config, Value
from explorer.model.dtypes import dtype_name
from explorer.model.fingerprint import variant_digests
from explorer.model.goal import Goal, Load, Objective
from explorer.model.problem import Problem
from explorer.paths import data_folder, read_file, write_atomically
from explorer.results.failures import UNSAFE, Failures, failures_after

if TYPE_CHECKING:
    from explorer.results.schema import Row
    from explorer.results.standing import Standing

FORMAT = 1
MAX_BYTES = 64 << 20
# These keys are written only where they have a value.
_OPTIONAL = (
    "definition",
    "fails_at",
    "wrong",
    "superseded",
    "energy_mj",
    "interval_mj",
    "power_w",
    "rivals_mj",
    "checked_against",
    "unit_of_work",
    "work",
)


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
    load: Load = Load.BURST
    objective: Objective = Objective.TIME
    energy_mj: float | None = None
    interval_mj: tuple[float, float] | None = None
    power_w: float | None = None
    rivals_mj: dict[str, float] = {}
    checked_against: str = ""  # With no reference, this names the weaker check that it passed.
    unit_of_work: dict[str, Value] = {}
    work: float | None = None  # A call does this many units, and the figures are for one.
    definition: str = ""  # A user's problem has its path here, and in an export only the end of that.

    @field_validator("problem", "device", "variant")
    @classmethod
    def _plain_spaces(cls, text: str) -> str:
        return " ".join(text.split())

    @field_validator("dtype")
    @classmethod
    def _spell_dtype(cls, text: str) -> str:
        with suppress(InputError):  # A later explorer may know more dtypes.
            return dtype_name(text)
        return text

    @classmethod
    def of(cls, standing: "Standing") -> "Best":
        return cls.of_row(standing.winner, [*standing.rivals, *filter(None, [standing.read])])

    @classmethod
    def of_row(cls, row: "Row", rivals: Iterable["Row"] = ()) -> "Best":
        case, rivals = row.case, list(rivals)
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
            definition=row.definition,
            **row.goal._asdict(),
            **row.basis,
            work=row.extras.get("work"),
            energy_mj=row.energy_mj and round(row.energy_mj, 6),
            interval_mj=(round(row.energy_low_mj, 6), round(row.energy_high_mj or 0, 6)) if row.energy_low_mj else None,
            power_w=row.power_w and round(row.power_w, 1),
            rivals_mj={rival.variant: round(rival.energy_mj, 6) for rival in rivals if rival.energy_mj},
        )

    @property
    def config(self) -> Config:
        return Config(self.variant, self.params)

    @property
    def goal(self) -> Goal:
        return Goal(self.load, self.objective)

    @property
    def key(self) -> tuple[object, ...]:
        case = self.problem, self.definition, *self.shape, self.dtype, frozenset(self.options.items())
        return case, self.device, self.goal


class Index(BaseModel):
    model_config = ConfigDict(extra="allow")

    format: int
    configs: list[Best]
    failures: list[Failures] = []
    definitions: dict[str, str] = {}  # Its values name the files that were swept. Only the user's own index is asked.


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
    index = read_index(path) if path.exists() else Index(format=FORMAT, configs=[])
    for at, best in enumerate(index.configs):  # Explorer 0.1 kept one definition for each name.
        if not best.definition and best.problem in index.definitions and not _is_built_in(best):
            index.configs[at] = with_definition(best, index.definitions[best.problem].rpartition(":")[0])
    return index


def swept_file(name: str) -> str:
    """What names the problem that the user has swept under this name, from any folder."""
    locators = [each for each in read_user_index().definitions.values() if each.endswith(f":{name}")]
    if len(present := list(filter(definition_path, locators))) > 1:
        raise ambiguous(name, present)
    return next(iter(present or locators[::-1]), name)


def usable_by(problem: Problem, entries: Sequence[Best | Failures]) -> Callable[[Best | Failures], bool]:
    """A test for these entries that rules out those of other problems with this one's name."""
    own = definition_of(problem)
    moved = _moved(problem.name, entries, cache(lambda: variant_digests(problem).values())) if own else ()

    def is_usable(entry: Best | Failures) -> bool:
        theirs = entry.definition
        if own == theirs or not own:
            return own == theirs
        if entry.problem.lower() != problem.name.lower():
            # A name alone does not put a user's problem in a built-in family.
            return bool(theirs) or problem.family != problem.name
        if Path(theirs).is_absolute():
            return theirs in moved
        return ("/" not in theirs or own.endswith(f"/{theirs}")) and not _is_built_in(entry)

    return is_usable


def was_wrong(source: Best, config: Config, failures: Iterable[Failures]) -> bool:
    """Whether a config was wrong at any shape of the problem that `source` belongs to."""
    own = (each for each in failures if (each.problem, each.definition) == (source.problem, source.definition))
    return any(each.lists(config) and not each.superseded for each in own)


def with_definition[T: Best | Failures](entry: T, definition: str) -> T:
    return cast(T, entry.model_copy(update={"definition": definition}))


def configs_json(configs: Iterable[Best], failures: Iterable[Failures] = ()) -> str:
    """A file for other machines, which holds no path of this one, and only the failures that bear on its configs."""
    configs = list(configs)
    problems = {(best.problem, best.definition) for best in configs}
    labels = {
        (name, path): _label(path, [each for other, each in problems if other == name]) for name, path in problems
    }
    distinct = {id(each): each for each in failures if (each.problem, each.definition) in problems}.values()
    return _json(
        [with_definition(each, labels[each.problem, each.definition]) for each in configs],
        [with_definition(each, labels[each.problem, each.definition]) for each in distinct if each.wrong],
    )


def remember(standing: "Standing | None", trials: Sequence["Row"] = ()) -> None:
    """Puts a swept case in the user's index: its winner, if it has one, and what failed."""
    from filelock import FileLock

    path, rows = user_index_path(), [row for row in trials if row.is_verdict] + (standing.finalists if standing else [])
    if not rows:
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            index = read_user_index()
            _add_case(index, standing, rows)
            write_atomically(path, _json(index.configs, index.failures, index.definitions).encode())
    except OSError as error:
        raise ExplorerError(f"cannot update {path}: {error.strerror}; EXPLORER_DATA names another folder") from None


def _add_case(index: Index, standing: "Standing | None", rows: Sequence["Row"]) -> None:
    case, failed = Best.of_row(rows[0]), {row.config for row in rows if not row.is_right}
    unsafe = {row.config for row in rows if row.status in UNSAFE}
    moved = _moved(case.problem, [*index.configs, *index.failures], lambda: [row.source_digest for row in rows])

    def taken_over[T: Best | Failures](entry: T) -> T:
        has_moved_here = case.definition and entry.problem == case.problem and entry.definition in moved
        return with_definition(entry, case.definition) if has_moved_here else entry

    def has_failed(best: Best) -> bool:
        """A wrong result counts on every GPU, and any other failure only on this one."""
        return best.key[0] == case.key[0] and best.config in (failed if best.key == case.key else unsafe)

    configs = {each.key: each for each in map(taken_over, index.configs) if not has_failed(each)}
    held = configs.get(case.key)
    if standing:
        is_outrun = held and held.cache_mode == case.cache_mode and standing.is_outrun_by(held)
        if not is_outrun and not case.goal.is_energy:  # Calls take the fastest config, unless the user names a file.
            configs[case.key] = Best.of(standing)
        if (locator := standing.winner.extras["definition"]) not in (case.problem, *index.definitions.values()):
            index.definitions[locator if case.problem in index.definitions else case.problem] = locator
    index.configs, in_use = list(configs.values()), {each.source_digest for each in configs.values()}
    failures = failures_after([rows], map(taken_over, index.failures))
    index.failures = [each for each in failures if not each.superseded or each.source_digest in in_use]


def _moved(name: str, entries: Iterable[Best | Failures], digests: Callable[[], Iterable[str]]) -> set[str]:
    """The former paths of the problem that has this name and these digests."""
    by_path = defaultdict(set)
    for each in entries:
        if each.problem == name and not _is_built_in(each):
            by_path[each.definition].add(each.source_digest)
    return {path for path, theirs in by_path.items() if has_moved(path, theirs, digests)}


def _is_built_in(entry: Best | Failures) -> bool:
    problem = None if entry.definition else built_in(entry.problem)
    return problem is not None and entry.variant in problem.variants


def _label(path: str, namesakes: Sequence[str]) -> str:
    """An export gives a problem's file by its name, with just enough folders to tell it from its namesakes there."""
    parts, others = Path(path).parts, [Path(each).parts for each in namesakes if each and each != path]
    if not (path and others):
        return parts[-1] if path.endswith(".py") else path and "notebook"
    kept = next((n for n in range(2, len(parts)) if all(each[-n:] != parts[-n:] for each in others)), len(parts) - 1)
    return "/".join(parts[-kept:])


def _json(configs: Sequence[BaseModel], failures: Sequence[BaseModel], definitions: object = None) -> str:
    """Each entry has a line of its own, so that a changed file makes a readable diff."""

    def lines(entries: Sequence[BaseModel]) -> str:
        records = (each.model_dump().items() for each in entries)
        kept = ({name: value for name, value in each if value or name not in _OPTIONAL} for each in records)
        return "[\n" + ",\n".join(f"  {json.dumps(each)}" for each in kept) + "\n]"

    rest = f',\n"failures": {lines(failures)}' * bool(failures)
    rest += f',\n"definitions": {json.dumps(definitions)}' * bool(definitions)
    return f'{{"format": {FORMAT}, "configs": {lines(configs)}{rest}}}\n'
