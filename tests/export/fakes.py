"""Results that look like a GPU's, for real problems and configs of the test's choosing."""

from pathlib import Path

from report.synthetic import GPU, finalist, row, store
from user_files import run, write_problem

from explorer.catalog import find_problem, locator
from explorer.model.fingerprint import variant_digests
from explorer.model.hardware import H100
from explorer.results.index import remember
from explorer.results.schema import case_columns
from explorer.results.standing import standings


def swept(problem, shape, *configs, dtype=None, options=None, device=GPU, wrong=(), fails_at=(), **fields):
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
            extra = {"definition": locator(problem)} | ({"fails_at": fails_at} if fails_at and not rank else {})
            rows.append(finalist(10.0 + rank, rank, extra=extra, **columns))
    store(Path("sweeps/results"), rows)
    if locator(problem) != problem.name:  # a real sweep notes where a user's problem is
        remember(standings(rows)[0])
    return configs[0]


def export(*words):
    """Standard output and standard error of an export that succeeds."""
    code, out, err = run("export", *words)
    assert code == 0, err
    return out, err


def write_halves():
    """Each element of y becomes 3 * scale + 7.5, from numbers that reach the kernel as 16-bit floats."""
    cuda = """
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>
    struct Terms { char sign; __half a; __nv_bfloat16 b, c; };
    __global__ void add(float* y, __half a, __nv_bfloat16 b, __nv_bfloat16 c, Terms terms) {
      y[blockIdx.x] = float(a) + float(b) + float(c) + float(terms.a) + float(terms.b) + float(terms.c);
    }"""
    python = """
    from explorer import Launch, Output, Problem, Scalar, Struct
    problem = Problem("halves", axes=["n"], arguments={"scale": Scalar(0.5), "y": Output("n")}, reference=None)

    @problem.variant("halves.cu")
    def scaled(case, params):
        terms = Struct("beee", 1, 2.5, case.scale, 3)
        return Launch("add", grid=case.n, block=1, args=[case.y, case.scale, case.scale, 2, terms])
    """
    return write_problem("halves", python, cuda)
