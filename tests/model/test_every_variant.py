"""Whatever ships, in any family, compiles for the GPUs that it claims and is right on the emulator."""

from dataclasses import replace

import pytest
from user_files import ROOT

import explorer
from explorer import paths
from explorer.backends.cuda.builds import CudaBuild
from explorer.build.cache import compiled
from explorer.catalog import built_in_names, find_problem
from explorer.model.hardware import EMULATED, H100, T4
from explorer.results.index import read_index

FAMILIES = {find_problem(name).family.split("/")[0]: name for name in reversed(built_in_names())}
# One config of CUTLASS takes nvcc most of a minute, so benchmarks/launchers.py runs that example.
EXAMPLES = sorted({path.parent.name for path in ROOT.glob("examples/*/*.py")} - {"cutlass_gemm"})
PROBLEMS = [*FAMILIES.values(), *(f"examples/{name}" for name in EXAMPLES)]


def load(name):
    return find_problem(ROOT / name if "/" in name else name)


VARIANTS = [(name, variant) for name in PROBLEMS for variant in load(name).variants]


def first_legal(problem, variant, hardware, shapes):
    for shape in shapes:
        case = problem.bind(problem.case(shape), hardware)
        if config := problem.space(case).nearest_legal(problem.variants[variant].default_config(case), limit=2000):
            return case, config
    pytest.fail(f"{variant} is legal on none of {shapes}")


@pytest.mark.parametrize(("name", "variant"), VARIANTS)
@pytest.mark.compiles
def test_a_variant_compiles_for_its_oldest_architecture_and_for_sm_90(name, variant, slow_configs_too):
    problem = load(name)
    for hardware in {replace(H100, arch=problem.variants[variant].min_arch), H100}:
        hardware = T4 if hardware.arch == T4.arch else hardware
        case, config = first_legal(problem, variant, hardware, [*problem.shapes, *problem.check_shapes])
        build = problem.lower(case, config)
        if isinstance(build, CudaBuild):
            assert build.unit.arch.startswith(f"sm_{hardware.arch}") and compiled(build).image.startswith(b"\x7fELF")
        else:
            assert {each.files["kernel.cubin"][:4] for each in compiled(build)} == {b"\x7fELF"}


@pytest.mark.parametrize(("name", "variant"), VARIANTS)
def test_a_variant_is_right_on_the_emulator(name, variant, slow_configs_too):
    problem = load(name)
    case, _ = first_legal(problem, variant, EMULATED, problem.check_shapes or [(9, 70, 33)[-len(problem.axes) :]])
    (checked,) = explorer.check(problem, [case.shape], variants=variant, configs=1, device="cpu")
    assert (checked.outcome.status, checked.outcome.message) == ("ok", "")


@pytest.mark.parametrize("name", FAMILIES.values())
def test_every_family_runs_on_sm_75_or_for_bfloat16_tensor_cores_on_sm_86(name):
    problem, oldest = load(name), replace(H100, arch=86, shared_per_block=99 << 10) if name == "matmul" else T4
    assert next(problem.space(problem.bind(problem.case(problem.shapes[0]), oldest)).untuned(), None)


def test_every_shipped_config_is_still_legal():
    shipped = [best for path in paths.SHIPPED_CONFIGS.glob("*.json") for best in read_index(path).configs]
    assert shipped
    for best in shipped:
        problem = find_problem(best.problem)
        space = problem.space(problem.bind(problem.case(best.shape, best.dtype, best.options), H100))
        assert (space.spans(best.config), space.why_illegal(best.config)) == (True, None), best
