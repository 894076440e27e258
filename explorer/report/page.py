"""Reads the trials, and puts the page together."""

import re
import statistics
from collections import defaultdict
from collections.abc import Collection
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import jinja2
import pyarrow.compute as pc

from explorer import __version__
from explorer.errors import InputError
from explorer.measure.gpu import nsight
from explorer.model.case import shape_text
from explorer.model.hardware import DeviceKind
from explorer.paths import write_file
from explorer.report import phrases
from explorer.report.advice import advice
from explorer.report.canvas import COLOURS, MARKERS
from explorer.report.cautions import cautions, origin
from explorer.report.charts import Charts
from explorer.report.effects import Effects
from explorer.report.findings import findings
from explorer.report.markdown import changes_markdown, winners_markdown
from explorer.report.overview import family_of, overviews
from explorer.report.roofline import rooflines
from explorer.report.scaling import losses
from explorer.report.trial_table import trial_table
from explorer.results.compare import Change, Verdict, doubts, holds_trials, tally
from explorer.results.history import History, histories
from explorer.results.index import Best
from explorer.results.schema import CASE_COLUMNS, Row
from explorer.results.store import problem_rows, read_rows
from explorer.units import duration, energy, rate, size


class Section:
    """A section holds all that the page shows of one case."""

    def __init__(self, number: int, history: History, variants: set[str]) -> None:
        self.anchor, self.history = f"case-{number}", history
        # A variant's number picks its colour and shape.
        self.series = {variant: index for index, variant in enumerate(sorted(variants))}
        leader, self.effects = history.leader, None
        if leader and leader.variant in history.by_variant and leader.device_kind is not DeviceKind.EMULATOR:
            trials = history.by_variant[leader.variant]
            # Effects are in time. A winner of an older source may also have other parameters than today's trials.
            is_fastest = history.is_current(leader) and not leader.goal.is_energy
            self.effects = Effects(trials, (leader if is_fastest else trials[0].row).config)
        self.findings = findings(history, self.effects)
        self.advice = list(advice(history, self.effects))
        self.cautions = list(cautions(history))
        self.charts = Charts(history, self.series) if len(history.timed) > 1 else None
        self.table = trial_table(history)


def write_report(
    results: Path,
    problem: str | None = None,
    output: Path | None = None,
    cases: Collection[tuple[str, ...]] | None = None,
    rows: list[Row] | None = None,
) -> Path:
    """Write the page for one problem or all of them, or only for `cases` (values of `Row.case_key`)."""
    rows = rows or _read(results, problem, cases)
    if not rows:
        raise InputError(f"there are no trials{f' of {problem}' if problem else ''} in {results}")
    path = (output or Path("reports", re.sub(r"[^\w.-]", "_", problem or "all") + ".html")).expanduser()
    write_file(path, render(rows).encode())
    return path


def write_comparison(changes: list[Change], old: Path, new: Path, output: Path) -> Path:
    """Where `new` holds trials, the page also has the whole section of each case that changed."""
    output = output.expanduser()
    if output.exists() and any(map(output.samefile, (old, new))):
        raise InputError(f"{output} is one side of the comparison: give -o another name")
    changed = [
        each.subject
        for each in changes
        if each.old and each.new and each.verdict not in (Verdict.TOO_CLOSE, Verdict.NEITHER, Verdict.ONLY_NEW)
    ]
    sections = {}
    if changed and holds_trials(new):
        wanted, where = set(map(_key, changed)), pc.field("shape").isin({shape_text(best.shape) for best in changed})
        cases = {_key(Best.of_row(each.latest)): each for each in histories(read_rows(new, where))}
        cases = {key: each for key, each in cases.items() if key in wanted}
        sections = dict(zip(cases, _sections([*cases.values()]).values(), strict=True))
    page = _templates().get_template("comparison.html")
    write_file(output, page.render(changes=changes, old=old, new=new, sections=sections, key=_key).encode())
    return output


def render(rows: list[Row]) -> str:
    """The rows must come oldest first."""
    cases = histories(rows)
    return _templates().get_template("report.html").render(sections=_sections(cases), overviews=overviews(cases))


def compile_templates() -> None:
    """This takes longer than a small report does, so a sweep has it done while it waits."""
    for name in _templates().list_templates():
        _templates().get_template(name)


def _sections(cases: list[History]) -> dict[tuple[str, ...], Section]:
    variants: dict[str, set[str]] = defaultdict(set)
    for history in cases:
        finalists = history.standing.finalists if history.standing else []
        variants[family_of(history.latest)] |= {row.variant for row in [*history.trials, *finalists]}
    return {
        history.latest.case_key: Section(number, history, variants[family_of(history.latest)])
        for number, history in enumerate(cases, 1)
    }


def _key(best: Best) -> tuple[object, ...]:
    return *best.key, best.cache_mode


def _read(results: Path, problem: str | None, cases: Collection[tuple[str, ...]] | None) -> list[Row]:
    if cases is None:
        return problem_rows(results, problem)
    wanted, where = set(cases), pc.scalar(True)
    for column, values in zip(CASE_COLUMNS, zip(*wanted, strict=True), strict=False):
        where &= pc.field(column).isin(set(values))
    return [row for row in problem_rows(results, problem, where) if row.case_key in wanted]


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
    wording = [phrases.behind, phrases.case_details, phrases.code, phrases.counted, phrases.device_name, phrases.times]
    wording += [phrases.extra_time, phrases.percent, phrases.reproduce_command, phrases.settings]
    others = duration, energy, rate, size, origin, rooflines, losses, doubts, tally, winners_markdown, changes_markdown
    templates.filters |= {each.__name__: each for each in (*wording, *others, statistics.geometric_mean)}
    templates.filters["date"] = lambda timestamp: f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M} UTC"
    templates.filters["colour"] = lambda series: f"c{series % COLOURS}"
    templates.filters["marker"] = lambda series: f"m{series % MARKERS}"
    templates.tests["too_close_to"] = phrases.too_close
    templates.globals |= {"version": __version__, "nsight": nsight, "DeviceKind": DeviceKind}
    return templates
