"""Reads the trials, and puts the page together."""

import re
import statistics
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import pyarrow.compute as pc
from markupsafe import Markup

from explorer import __version__
from explorer.errors import InputError
from explorer.measure.gpu import nsight
from explorer.model.hardware import DeviceKind
from explorer.paths import write_file
from explorer.report import phrases
from explorer.report.canvas import COLOURS, MARKERS
from explorer.report.charts import Charts
from explorer.report.findings import cautions, findings, origin
from explorer.report.importance import Importance, importance
from explorer.report.overview import family_of, overviews
from explorer.report.trial_table import trial_table
from explorer.results.compare import Verdict, verdict
from explorer.results.history import History, histories
from explorer.results.index import Best
from explorer.results.schema import CASE_COLUMNS, Row, to_rows
from explorer.results.store import read_table
from explorer.units import duration, size


@dataclass(frozen=True)
class Section:
    """A section holds all that the page shows of one case."""

    anchor: str
    history: History
    series: dict[str, int]  # A variant's number picks its colour and shape.
    importance: Importance | None
    findings: list[Markup]
    cautions: list[str]
    charts: Charts | None
    table: dict[str, Any]


def write_report(
    results: Path,
    problem: str | None = None,
    output: Path | None = None,
    cases: Collection[tuple[str, ...]] | None = None,
) -> Path:
    """Write the page for one problem or all of them, or only for `cases` (values of `Row.case_key`)."""
    rows = _read(results, problem, cases)
    if not rows:
        raise InputError(f"there are no trials{f' of {problem}' if problem else ''} in {results}")
    path = (output or Path("reports", re.sub(r"[^\w.-]", "_", problem or "all") + ".html")).expanduser()
    write_file(path, render(rows).encode())
    return path


def render(rows: list[Row]) -> str:
    """The rows must come oldest first."""
    cases = histories(rows)
    variants: dict[str, set[str]] = defaultdict(set)
    for history in cases:
        finalists = history.standing.finalists if history.standing else []
        variants[family_of(history.latest)] |= {row.variant for row in [*history.trials, *finalists]}
    sections = {
        history.latest.case_key: _section(number, history, variants[family_of(history.latest)])
        for number, history in enumerate(cases, 1)
    }
    return _templates().get_template("page.html").render(sections=sections, overviews=overviews(cases))


def _section(number: int, history: History, variants: set[str]) -> Section:
    series = {variant: index for index, variant in enumerate(sorted(variants))}
    ranking = importance(history)
    return Section(
        anchor=f"case-{number}",
        history=history,
        series=series,
        importance=ranking,
        findings=findings(history, ranking),
        cautions=list(cautions(history)),
        charts=Charts(history, series) if len(history.timed) > 1 else None,
        table=trial_table(history),
    )


def _read(results: Path, problem: str | None, cases: Collection[tuple[str, ...]] | None) -> list[Row]:
    where = pc.field("problem") == problem if problem else pc.scalar(True)
    if cases is None:
        return to_rows(read_table(results, where))
    wanted = set(cases)
    for column, values in zip(CASE_COLUMNS, zip(*wanted, strict=True), strict=False):
        where &= pc.field(column).isin(set(values))
    return [row for row in to_rows(read_table(results, where)) if row.case_key in wanted]


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("explorer.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    wording = phrases.behind, phrases.case_details, phrases.code, phrases.counted, phrases.device_name, phrases.times
    templates.filters |= {each.__name__: each for each in (*wording, duration, size, origin, statistics.geometric_mean)}
    templates.filters["date"] = lambda timestamp: f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M} UTC"
    templates.filters["percent"] = "{:.0%}".format
    templates.filters["colour"] = lambda series: f"c{series % COLOURS}"
    templates.filters["marker"] = lambda series: f"m{series % MARKERS}"
    templates.tests["too_close_to"] = lambda a, b: verdict(Best.of_row(a), Best.of_row(b)) == Verdict.TOO_CLOSE
    templates.globals |= {"version": __version__, "nsight": nsight, "DeviceKind": DeviceKind}
    return templates
