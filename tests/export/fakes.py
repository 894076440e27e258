"""Results that look like a GPU's, for real problems and configs of the test's choosing."""

from pathlib import Path

from report.synthetic import GPU, finalist, row, store
from user_files import run

from explorer.catalog import find_problem, locator
from explorer.model.fingerprint import variant_digests
from explorer.model.hardware import H100
from explorer.results.index import remember
from explorer.results.schema import case_columns
from explorer.results.standing import standings


def swept(problem, shape, *configs, dtype=None, options=None, device=GPU, wrong=(), **fields):
    """Stores a sweep of those configs, or of the default one, in which the first won. Returns the winner."""
    problem = find_problem(problem)
    case = problem.case(shape, dtype, options)
    configs = configs or [next(problem.space(problem.bind(case, H100)).untuned())]
    digests = variant_digests(problem)
    rows = []
    for rank, config in enumerate([*configs, *wrong]):
        columns = {
            **case_columns(case),
            "family": problem.family,
            "device": device,
            "variant": config.variant,
            "params": dict(config.params),
            "source_digest": digests[config.variant],
            "samples_us": [10.0 + rank] * 3,
        } | fields
        if config in wrong:
            rows.append(row(**columns | {"samples_us": []}, status="wrong", message="y[0] is 1, expected 2"))
        else:
            rows.append(row(**columns, time_us=10.0 + rank, compile_ms=50.0))
            rows.append(finalist(10.0 + rank, rank, extra={"definition": locator(problem)}, **columns))
    store(Path("sweeps/results"), rows)
    if locator(problem) != problem.name:  # a real sweep notes where a user's problem is
        remember(standings(rows)[0])
    return configs[0]


def export(*words):
    """Standard output and standard error of an export that succeeds."""
    code, out, err = run("export", *words)
    assert code == 0, err
    return out, err
