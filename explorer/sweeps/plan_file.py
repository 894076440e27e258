"""Plans: TOML files that list many problems and shapes."""

import math
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from explorer.catalog import built_in, definition_path, find_problem, locator
from explorer.errors import InputError, match_name
from explorer.model.case import as_list
from explorer.model.goal import Goal
from explorer.paths import SHIPPED, read_file
from explorer.sweeps.request import Budget, Job, Narrowing, Traced, cases_of

MAX_PLAN_BYTES = 1 << 20
MAX_CASES = 100_000


class _Table(BaseModel):
    model_config = ConfigDict(strict=True)

    trials: int | None = None
    time: str | float | None = None
    exhaustive: bool = False
    load: str | None = None
    objective: str | None = None
    gpu_us: Annotated[float, Field(ge=0, allow_inf_nan=False, strict=False)] | None = None  # A trace measured this.

    @model_validator(mode="before")
    @classmethod
    def _spell_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        spellings = {name.removesuffix("s"): name for name in cls.model_fields} | {
            name: name for name in cls.model_fields
        }
        spelt: dict[str, Any] = {}
        for key, value in table.items():
            name = spellings[match_name("key", key, spellings)]
            if name == "sweep":  # TOML reads [sweep] as one table, and keeps [[sweep]] and [[Sweep]] apart.
                value = spelt.pop(name, []) + (value if isinstance(value, list) else [value])
            if name in spelt:
                raise InputError(f"{name} is given twice")
            spelt[name] = value
        return spelt

    @field_validator("trials", "count", mode="before", check_fields=False)
    @classmethod
    def _unquote(cls, given: Any) -> Any:
        return int(given) if isinstance(given, str) else given

    @property
    def budget(self) -> Budget:
        return Budget.of(self.trials, self.time, self.exhaustive)


class _Sweep(_Table):
    problems: list[str]
    shapes: list[str | int | list[int | str]] = []
    dtypes: list[str] = []
    options: dict[str, Any] = {}
    variants: list[str] = []
    params: dict[str, Any] = {}
    replaces: str = ""
    count: int | None = None

    _one_or_many = field_validator("problems", "shapes", "dtypes", "variants", mode="before")(as_list)


class _PlanFile(_Table):
    sweep: list[_Sweep] = []


def read_plan(path: Path) -> list[Job]:
    """`sweeps/<name>.toml` finds a shipped plan from any folder."""
    if path.parent == Path("sweeps") and not path.exists() and (SHIPPED / path).is_file():
        path = SHIPPED / path
    content = read_file(path, MAX_PLAN_BYTES)
    try:
        plan = _PlanFile.model_validate(tomllib.loads(content.decode("utf-8-sig")))
        if not plan.sweep:
            if plan.gpu_us is not None:  # The traced program ran nothing that can be served.
                return []
            raise InputError("a plan needs a [[sweep]] table that names `problems`")
        count = sum(_case_count(sweep) for sweep in plan.sweep)
        if not 0 < count <= MAX_CASES:
            raise InputError(f"it has {count:,} cases, and a plan can have 1 to {MAX_CASES:,}")
        return _each_case_once(job for sweep in plan.sweep for job in _jobs(sweep, plan, path.parent))
    except ValidationError as invalid:
        first = invalid.errors()[0]
        place = " ".join(str(part + 1 if isinstance(part, int) else part) for part in first["loc"][:3])
        raise InputError(f"{path}: {place or 'at the top'}: {first['msg'].removeprefix('Value error, ')}") from None
    except RecursionError:
        raise InputError(f"{path}: its lists are nested too deeply") from None
    except (InputError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: {error}") from None


def _each_case_once(jobs: Iterable[Job]) -> list[Job]:
    """A later table may give a case another budget. Any other difference would drop a sweep that was asked for."""
    by_case: dict[object, Job] = {}
    for job in jobs:
        earlier = by_case.get(job.identity, job)
        if (locator(earlier.problem), earlier.narrowing) != (locator(job.problem), job.narrowing):
            raise InputError(f"{job.case} is listed twice, with other variants, params or another problem file")
        by_case[job.identity] = job
    return list(by_case.values())


def _case_count(sweep: _Sweep) -> int:
    choices: list[list[Any]] = [sweep.shapes, sweep.dtypes, *map(as_list, sweep.options.values())]
    return len(sweep.problems) * math.prod(len(each) or 1 for each in choices)


def _jobs(sweep: _Sweep, plan: _PlanFile, folder: Path) -> Iterator[Job]:
    if sweep.trials == 0 and sweep.gpu_us is not None:
        return
    traced = Traced(sweep.gpu_us, plan.gpu_us, bool(sweep.replaces)) if sweep.gpu_us and plan.gpu_us else None
    budget = sweep.budget if sweep.budget.is_given else plan.budget
    stating = sweep if sweep.load or sweep.objective else plan
    goal = Goal.parse(stating.load, stating.objective)
    for name in sweep.problems:
        is_beside = not built_in(name.strip()) and definition_path(str(folder / name))
        problem = find_problem(str(folder / name) if is_beside else name)
        for case in cases_of(problem, sweep.shapes, sweep.dtypes, sweep.options):
            yield Job(problem, case, budget, Narrowing(sweep.variants, sweep.params), goal, traced=traced)
