"""Writes a page's tables as Markdown, for a pull request. Every caveat that the page shows goes with them."""

import re
from collections.abc import Iterable, Iterator, Sequence

from explorer.report.cautions import cautions, origin
from explorer.report.overview import Overview
from explorer.report.phrases import case_details, counted, device_name, percent, times, too_close
from explorer.results.compare import Change, Verdict, doubts, tally
from explorer.results.history import History
from explorer.units import duration, energy


def winners_markdown(overview: Overview) -> str:
    header = ["case", "winner", "time", *(f"vs {name}" for name in overview.rival_names), "vs default", "of floor"]
    rows = [list(_winner_cells(history, overview.rival_names)) for history in overview.histories]
    caption = f"{device_name(overview.device)}. {origin(overview.device)}"
    return _document(header, rows, [caption], overview.histories)


def changes_markdown(changes: list[Change], histories: Iterable[History]) -> str:
    rows = []
    for change in changes:
        old, new = change.figures
        relative = "" if change.relative is None else f"{change.relative:+z.1%}"
        verdict = change.verdict + (": REGRESSION" if change.is_regression else "")
        rows.append([change.title(changes), verdict, old, new, relative])
    warnings = [f"Warning: {doubt}." for doubt in doubts(changes)]
    return _document(["case", "verdict", "old", "new", "change"], rows, [f"{tally(changes)}.", *warnings], histories)


def _winner_cells(history: History, rival_names: list[str]) -> Iterator[str]:
    yield _title(history)
    standing = history.standing
    if standing is None:
        yield "no winner"
        return
    ties = f", {Verdict.TOO_CLOSE} against {counted(len(standing.ties), 'other config')}" if standing.ties else ""
    yield f"{standing.winner.config}{ties}"
    yield duration(standing.time_us) + (f", {energy(standing.winner.energy_mj)}" if standing.winner.energy_mj else "")
    rivals = {rival.variant: rival for rival in standing.rivals}
    for other in [*map(rivals.get, rival_names), standing.default]:
        if other and not other.is_right:
            yield other.status.replace("_", " ")
        elif other is standing.winner:
            yield "the default won"
        elif other and (ratio := standing.speedup_over(other)):
            yield times(ratio) + (f" ({Verdict.TOO_CLOSE})" if too_close(other, standing.winner) else "")
        else:
            yield ""
    yield percent(standing.share_of_floor) if standing.share_of_floor else ""


def _document(header: list[str], rows: Sequence[list[str]], captions: list[str], histories: Iterable[History]) -> str:
    """The table's first two columns hold words, and the rest figures."""
    lines = [f"| {' | '.join(map(_escaped, cells))} |" for cells in [header, *rows]]
    lines.insert(1, "| --- | --- |" + " ---: |" * (len(header) - 2))
    notes = [
        f"- **Caution** for {_escaped(f'{_title(each)}: {text}')}" for each in histories for text in cautions(each)
    ]
    return "\n\n".join(filter(None, ["\n".join(lines), *map(_escaped, captions), "\n".join(notes)])) + "\n"


def _title(history: History) -> str:
    return f"{history.latest.problem} {case_details(history.latest)}"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|~&$@#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
