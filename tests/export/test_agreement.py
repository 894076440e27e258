"""The C++ that is printed for a plan must make the very launches that the Python plan does, byte for byte."""

import math
import random
import subprocess
from dataclasses import astuple, replace
from itertools import islice
from pathlib import Path

import pytest
from explorer.backends.cuda.binary import Kind

from explorer import Config, Input, Launch, Output, Plan, Problem, Scalar, Struct, Workspace, Zero, ceil_div, require
from explorer.backends.cuda.nvrtc import Nvrtc
from explorer.backends.cuda.packing import PackedArguments
from explorer.build.cache import build_here
from explorer.catalog import find_problem
from explorer.errors import InputError
from explorer.export.examples import nearby_examples, other_examples
from explorer.export.forms import Form
from explorer.export.package import Group, Package, Service
from explorer.export.rendering import members, render
from explorer.export.routes import specialisation, trace_route
from explorer.model.hardware import H100, T4
from explorer.model.trial import TrialFailure

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
GPUS = [H100, T4, replace(H100, sm_count=114, shared_per_block=101_376, threads_per_sm=1536)]
POOLS = {False: 1 << 60, True: 1 << 61}


def expected_line(example, route, compiled, binary):
    """What the stand-in runtime should print, from the Python plan and the worker's own packing."""
    problem, hardware = example.form.problem, example.hardware
    try:
        plan = problem.plan(example.bound, route.config)
        kernels, constants = specialisation(problem, route.config, plan)
        if not kernels <= compiled[0] or constants != compiled[1]:
            return "refused"
        values, ends = addresses(example), dict(POOLS)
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
            packed.fill(values)
            words = [route.unit.kernels.index(step.kernel), *step.grid, *step.block, *step.cluster, step.shared]
            words += [int(step.cooperative), int(step.overlap)]
            for parameter in binary.kernels[step.kernel].parameters:
                end += -end % parameter.alignment + parameter.size
                words.append(packed.buffer.raw[end - parameter.size : end].hex())
            line += (" ".join(map(str, words)) + " ; ") * bool(step.blocks)
        return f"{line}{ends[False] - POOLS[False]} {ends[True] - POOLS[True]}"
    except (InputError, TrialFailure):
        return "refused"


def addresses(example):
    arguments = enumerate(example.form.problem.arguments.items(), 1)
    return {name: getattr(each, "default", (index << 50) + example.alignment) for index, (name, each) in arguments}


def c_type(parameter):
    if parameter.kind == Kind.STRUCT:
        return f"Opaque<{parameter.size}, {parameter.alignment}>"
    integer = f"{'u' * (parameter.kind == Kind.UNSIGNED)}int{8 * parameter.size}_t"
    real = "float" if parameter.size == 4 else "double"
    return {Kind.POINTER: "void*", Kind.BOOL: "bool", Kind.FLOAT: real}.get(parameter.kind, integer)


def build_program(form, routes):
    name = f"{form.problem.name}_tuned"
    text = f'#include "{HERE}/printing_runtime.h"\n#define {name.upper()}_LOWEST_ARCH 900\n'
    for index, unit in enumerate(dict.fromkeys(route.unit for route in routes)):
        text += f"namespace {name}_kernels::unit_{index} {{\n"
        for number, kernel in enumerate(unit.kernels):
            types = ", ".join(map(c_type, build_here(Nvrtc(), unit).kernels[kernel].parameters))
            text += f'auto kernel_{number}() {{ return +[]({types}) {{ std::printf("{number} "); }}; }}\n'
        text += "}\n"
    text += render("host.h", Package(form.problem, [Service(form, [Group(form.example, routes, 1.0)])], []))
    reads = "".join(f" >> {'(size_t&)' * each.is_tensor}call.{each.name}" for each in members(form))
    text += f"""
    int main() {{
      using namespace {name}::detail;
      using namespace {form.name};
      bool (*routes[])(const Call&, Job&) = {{{", ".join(f"route_{index}" for index in range(len(routes)))}}};
      Call call;
      for (int route; std::cin >> route >> current_device {reads};) {{
        for (int at = 0; at < 8; ++at) std::cin >> reinterpret_cast<long long*>(&current_properties)[at];
        Job job{{nullptr, {{(char*){POOLS[False]}, 1ll << 59}}, {{(char*){POOLS[True]}, 1ll << 59}}}};
        begin(job);
        if (routes[route](call, job)) std::printf("%lld %lld\\n", job.scratch.wanted, job.zeroed.wanted);
        else std::puts("refused");
      }}
    }}"""
    Path("plans.cpp").write_text(text)
    subprocess.run(["g++", "-std=c++17", "-ftrapv", "plans.cpp", "-o", "plans"], check=True)


def assert_agreement(form, origins, others):
    """Each config is traced where it is first used, and then tried there, around there, and on the other examples."""
    routes = [trace_route(example, config) for config, example in origins.items()]
    build_program(form, routes)
    rng, calls, expected = random.Random(1), [], []
    for index, (route, origin) in enumerate(zip(routes, origins.values(), strict=True)):
        compiled = specialisation(form.problem, route.config, form.problem.plan(origin.bound, route.config))
        binary = build_here(Nvrtc(), route.unit)
        varied = (
            replace(each, hardware=rng.choice(GPUS), alignment=rng.choice([16, 16, 16, 8, 4]))
            for each in [*[origin] * 10, *nearby_examples(origin), *others]
        )
        for example in [origin, *varied]:
            arch, *properties = astuple(example.hardware)[1:]
            values = [*addresses(example).values(), *example.sizes.values(), *divmod(arch, 10), *properties]
            calls.append(" ".join(map(str, [index, GPUS.index(example.hardware), *values])))
            expected.append(expected_line(example, route, compiled, binary))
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
    form = Form(problem, problem.case(problem.shapes[0], dtype), H100)
    others = list(other_examples(form.example, seed=7, count=600))
    on_h100 = [
        form.example,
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
    served = assert_agreement(form, origins, others)
    assert sum(served) > 20 * len(origins)


def test_fps_in_many_dimensions():
    problem = find_problem("fps")
    form = Form(problem, problem.case(problem.shapes[0], options={"dims": 100}), H100)
    origins = {problem.variants["wide"].default_config(form.example.bound): form.example}
    assert sum(assert_agreement(form, origins, list(other_examples(form.example, seed=7, count=300)))) > 20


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
        return Plan([Zero(case.y), launch], {"unused": case.n})

    form = Form(problem, problem.case((50, 20)), H100)
    others = [each for each in other_examples(form.example, count=1500) if each.case.shape[0] < 2**31]
    served = assert_agreement(form, {Config("odd", {"tile": tile}): form.example for tile in (8, 3)}, others)
    assert 0.5 < sum(served) / len(served) < 1
