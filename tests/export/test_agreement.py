"""The C++ that is printed for a plan must make the very launches that the Python plan does, byte for byte."""

import math
import random
import subprocess
from dataclasses import astuple, replace
from itertools import islice
from pathlib import Path

import pytest
from export.fakes import write_halves

from explorer import Config, Input, Launch, Output, Plan, Problem, Scalar, Struct, Workspace, Zero, ceil_div, require
from explorer.backends.cuda.builds import CudaBuild
from explorer.backends.cuda.packing import PackedArguments
from explorer.backends.cuda.signatures import Kind
from explorer.build.cache import compiled
from explorer.catalog import find_problem
from explorer.codegen.export import Export, Overload
from explorer.codegen.header import write_header
from explorer.codegen.routes import Router
from explorer.codegen.samples import nearby_samples, spread_samples
from explorer.codegen.signatures import Signature
from explorer.errors import InputError
from explorer.model.hardware import H100, T4
from explorer.model.plan import ignoring_preferences, maximum, minimum, prefer, where
from explorer.model.trial import TrialFailure

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
GPUS = [H100, T4, replace(H100, sm_count=114, shared_per_block=101_376, threads_per_sm=1536)]
POOLS = {False: 1 << 60, True: 1 << 61}


class Address(int):
    """It stands in for a tensor."""

    data_ptr = int.__int__


def expected_line(sample, route, origin, binary):
    """What the stand-in runtime should print, from the Python plan and the worker's own packing."""
    problem, hardware = sample.signature.problem, sample.hardware
    needs, built_for = (Router(problem).needs(each, route.config) for each in (sample, origin))
    if not needs or not needs[0][2] <= built_for[0][2] or needs[0][3] != built_for[0][3]:
        return "refused"
    try:
        with ignoring_preferences():
            plan = problem.plan(sample.bound, route.config)
        values, ends = addresses(sample), dict(POOLS)
        for space in plan.workspaces:
            values[space.name] = ends[space.zeroed]
            ends[space.zeroed] += ceil_div(space.nbytes, 256) * 256
        line = ""
        for step in plan.steps:
            if isinstance(step, Zero):
                line += f"zero {values[step.target.name]} {step.target.nbytes}; " * bool(step.target.nbytes)
                continue
            require(step.shared + binary.static_shared_bytes <= hardware.shared_per_block, "")
            packed, end = PackedArguments(step, binary.kernels[step.kernel]), 0
            packed.fill(values | {name: Address(values[name]) for name in problem.tensors})
            words = [route.unit.kernels.index(step.kernel), *step.grid, *step.block, *step.cluster, step.shared]
            words += [int(step.cooperative), int(step.overlap)]
            for parameter in binary.kernels[step.kernel].parameters:
                end += -end % parameter.alignment + parameter.size
                words.append(packed.buffer.raw[end - parameter.size : end].hex())
            line += (" ".join(map(str, words)) + " ; ") * bool(step.blocks)
        return f"{line}{ends[False] - POOLS[False]} {ends[True] - POOLS[True]} {max(needs[1], 1):.3g}"
    except (InputError, TrialFailure):
        return "refused"


def addresses(sample):
    arguments = enumerate(sample.signature.problem.arguments.items(), 1)
    return {name: getattr(each, "default", (index << 50) + sample.alignment) for index, (name, each) in arguments}


def c_type(parameter):
    if parameter.kind == Kind.STRUCT:
        return f"Opaque<{parameter.size}, {parameter.alignment}>"
    integer = f"{'u' * (parameter.kind == Kind.UNSIGNED)}int{8 * parameter.size}_t"
    real = {2: "__half", 4: "float"}.get(parameter.size, "double")
    others = {Kind.POINTER: "void*", Kind.BOOL: "bool", Kind.FLOAT: real, Kind.BFLOAT: "__nv_bfloat16"}
    return others.get(parameter.kind, integer)


def build_program(signature, routes, main):
    """The host code of a header, with kernels that print their numbers, around the body of a `main`."""
    name = f"{signature.problem.name}_tuned"
    text = f'#include "{HERE}/printing_runtime.h"\n#define {name.upper()}_LOWEST_ARCH 900\n'
    for index, unit in enumerate(dict.fromkeys(route.unit for route in routes)):
        text += f"namespace {name}_kernels::build_{index} {{\n"
        for number, kernel in enumerate(unit.kernels):
            types = ", ".join(map(c_type, compiled(CudaBuild(unit)).kernels[kernel].parameters))
            text += f'auto kernel_{number}() {{ return +[]({types}) {{ std::printf("{number} "); }}; }}\n'
        text += "}\n"
    overload = Overload(signature, [(signature.sample, routes[0], 1.0)], routes[1:])
    header = write_header(Export(Router(signature.problem), [overload], []))
    text += header[header.index(f"namespace {name}::detail") : header.index(f"#elif defined({name.upper()}")]
    Path("plans.cpp").write_text(f"{text}using namespace {name};\nint main() {{{main}}}")
    subprocess.run(["g++", "-std=c++17", "-ftrapv", "plans.cpp", "-o", "plans"], check=True)


def assert_agreement(signature, origins, others):
    """Each config is traced where it is first used, and then tried there, around there, and on the other samples."""
    routes = [Router(signature.problem).route(sample, config) for config, sample in origins.items()]
    reads = "".join(f" >> {'(size_t&)' * ('*' in each)}call.{name}" for name, each in signature.c_types.items())
    main = f"""
      using namespace detail;
      using namespace {signature.name};
      double (*routes[])(const Call&, Job&, double) = {{{", ".join(f"route_{at}" for at in range(len(routes)))}}};
      Call call;
      for (int route; std::cin >> route >> current_device {reads};) {{
        for (int at = 0; at < 8; ++at) std::cin >> reinterpret_cast<long long*>(&current_properties)[at];
        Job job{{nullptr, {{(char*){POOLS[False]}, 1ll << 59}}, {{(char*){POOLS[True]}, 1ll << 59}}}};
        begin(job);
        const double slowdown = routes[route](call, job, 1);
        if (slowdown > 0 && routes[route](call, job, refused) > 0) std::puts("refused");
        else std::printf("%lld %lld %.3g\\n", job.scratch.wanted, job.zeroed.wanted, std::fmax(slowdown, 1));
      }}"""
    build_program(signature, routes, main)
    rng, calls, expected = random.Random(1), [], []
    for index, (route, origin) in enumerate(zip(routes, origins.values(), strict=True)):
        binary = compiled(CudaBuild(route.unit))
        varied = (
            replace(each, hardware=rng.choice(GPUS), alignment=rng.choice([16, 16, 16, 8, 4]))
            for each in [*[origin] * 10, *nearby_samples(origin, 50), *others]
        )
        for sample in [origin, *varied]:
            arch, *properties = astuple(sample.hardware)[1:]
            values = [*addresses(sample).values(), *sample.sizes.values(), *divmod(arch, 10), *properties]
            calls.append(" ".join(map(str, [index, GPUS.index(sample.hardware), *values])))
            expected.append(expected_line(sample, route, origin, binary))
    printed = subprocess.run(["./plans"], input="\n".join(calls), capture_output=True, text=True, check=True).stdout
    for call, line, wanted in zip(calls, printed.splitlines(), expected, strict=True):
        assert line == wanted, call
    return [line != "refused" for line in expected]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("min_dim1", "float32"),
        ("argmax_dim1", "float16"),
        ("fps", "float32"),
        ("histogram", "uint8"),
        (EXAMPLES / "my_softmax", "bfloat16"),
        (EXAMPLES / "matmul", "float32"),
    ],
    ids=lambda each: getattr(each, "name", each),
)
def test_every_variant(name, dtype):
    problem = find_problem(name)
    signature = Signature(problem, problem.case(problem.shapes[0], dtype), H100)
    others = list(spread_samples(signature.sample, seed=7, count=600))
    on_h100 = [
        signature.sample,
        *(replace(each, hardware=H100) for each in others if 0 < math.prod(each.case.shape) < 2**31),
    ]
    rng, origins = random.Random(2), {}
    for variant in problem.variants.values():
        defaults = ((variant.default_config(each.bound), each) for each in on_h100)
        drawn = ((problem.space(each.bound).draw(variant.name, rng), each) for each in on_h100 * 9)
        for pairs in (defaults, drawn):
            origins |= islice(
                ((config, each) for config, each in pairs if not problem.why_illegal(each.bound, config)), 1
            )
    assert {config.variant for config in origins} == set(problem.variants) - {"wide"}  # not for 3-D points
    served = assert_agreement(signature, origins, others)
    assert sum(served) > 20 * len(origins)


def test_fps_in_many_dimensions():
    problem = find_problem("fps")
    signature = Signature(problem, problem.case(problem.shapes[0], options={"dims": 100}), H100)
    origins = {problem.variants["wide"].default_config(signature.sample.bound): signature.sample}
    assert sum(assert_agreement(signature, origins, list(spread_samples(signature.sample, seed=7, count=300)))) > 20


def test_python_arithmetic_of_every_kind():
    Path("odd.cu").write_text("""
    struct Mixed { char small; double real; int* pointer; unsigned short count; };
    template <int N> __global__ void odd(const float*, float*, float, long long, long long, int, double, bool, Mixed) {}
    """)
    problem = Problem(
        "odd",
        axes=["new", "n"],
        arguments={"x": Input("new", "n"), "scale": Scalar(0.5), "y": Output(lambda case: max(case.n - 2, 0))},
        reference=None,
    )

    @problem.variant(Path("odd.cu").resolve(), {"tile": [8, 3]}, alignment=1)
    def odd(case, params):
        gap = case.new - case.n
        assert isinstance(gap, int)
        padded = 1
        while padded < case.n % 5:
            padded *= 2
        rounded = (gap // params.tile, gap % params.tile, gap // -7, 100 % (gap - 3), -gap % -5, abs(gap) >> 1)
        mixed = sum(each * 31**index for index, each in enumerate(rounded)) + (case.n > 9) + (gap & 12 | 1) + padded
        launch = Launch(
            f"odd<{case.n.bit_length() // 20}>",
            grid=(math.ceil(case.new / params.tile), min([case.n, 9, case.device.sm_count])),
            block=32 if case.x.alignment < 16 or gap > 0 else 64,
            args=[
                *(case.x, case.y if gap else None, case.scale, mixed, math.floor(gap / 3) + case.new**2 % 11, gap),
                *(1 / (case.n + 1) + (case.n + 1) ** -0.5, gap < 0),
                Struct("bdPH", gap % 100 - 50, gap / 4, Workspace("w", case.n, zeroed=True), case.n),
            ],
        )
        prefer(case.n % 2 == 0, "an odd row is slow", where(gap > 0, 1.5, maximum(case.n, 4) / minimum(case.n + 1, 3)))
        return Plan([Zero(case.y), launch], {"unused": case.n})

    signature = Signature(problem, problem.case((50, 20)), H100)
    others = [each for each in spread_samples(signature.sample, count=1500) if each.case.shape[0] < 2**31]
    served = assert_agreement(signature, {Config("odd", {"tile": tile}): signature.sample for tile in (8, 3)}, others)
    assert 0.5 < sum(served) / len(served) < 1


def test_numbers_convert_to_16_bit_floats():
    problem = find_problem(write_halves())
    signature = Signature(problem, problem.case(8), H100)
    assert sum(assert_agreement(signature, {Config("scaled", {}): signature.sample}, [])) > 20


def test_a_failed_launch_leaves_no_zeroed_workspace_dirty():
    Path("pair.cu").write_text("__global__ void count(int*) {}\n__global__ void clear(int*) {}")
    problem = Problem("pair", axes=["n"], arguments={"y": Output("n")}, reference=None)

    @problem.variant(Path("pair.cu").resolve())
    def two_launches(case, params):
        args = [Workspace("counts", 4, zeroed=True)]
        return [Launch(kernel, grid=1, block=32, args=args) for kernel in ("count", "clear")]

    signature = Signature(problem, problem.case(8), H100)
    main = """
      current_properties = {9, 0, 132, 2048, 1 << 16, 1 << 16, 1 << 20, 1 << 30};
      Workspace workspace;
      for (const int launches : {2, 2, 1, 2}) {
        launches_left = launches;
        std::printf("status %d\\n", run(nullptr, 8, workspace));
      }"""
    build_program(signature, [Router(problem).route(signature.sample, Config("two_launches", {}))], main)
    calls = subprocess.run(["./plans"], capture_output=True, text=True, check=True).stdout.splitlines()
    assert [call.endswith("status 0") for call in calls] == [True, True, False, True]
    assert [call.startswith("zero") for call in calls] == [True, False, False, True]
