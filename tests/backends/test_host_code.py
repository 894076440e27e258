"""Files as they are published, with host headers, launchers and a `main`."""

from pathlib import Path

import pytest
import torch
from export.fakes import swept
from user_files import run, searched, sweep, write_problem

import explorer
from explorer import Config, ExplorerError, Input, Launch, Output, Problem, Scalar, Struct, Workspace, Zero
from explorer.backends.cuda import nvcc
from explorer.build.cache import compiled
from explorer.build.pool import CompilePool
from explorer.model.hardware import H100
from explorer.model.plan import Call, Stream, Symbol
from explorer.model.trial import TrialFailure

PROGRAM = """
#include <sys/time.h>
#include <exception>
struct Negative : std::exception { const char* what() const noexcept { return "it is negative"; } };
#define ROUND_UP(count, step) (((count) + (step) - 1) / (step))
void only_in_another_file();

template <int items, class T> static __global__ void scale(const T* x, T* y, float by, int n, const int* unused) {
  for (int k = 0, i = (blockIdx.x * blockDim.x + threadIdx.x) * items; k < items && i < n; ++k, ++i) y[i] = by * x[i];
}

template <int items, class T>
cudaError_t launch(const T* x, T* y, float by, int n, cudaStream_t stream, int block = 64) {
  static_assert(items != 3, "three will not do");
  if (by < 0) throw Negative();
  if (by == 0) return cudaErrorInvalidValue;
  if (n) ::scale<items, T><<<ROUND_UP(n, block * items), block, 0, stream>>>(x, y, by, n, NULL);
  return cudaGetLastError();
}

extern "C" void on_the_default_stream(const float* x, float* y, float by, int n, short block) {
  float* halfway;
  cudaMalloc(&halfway, n * sizeof(float));
  scale<1><<<ROUND_UP(n, block), block>>>(x, halfway, by, n, nullptr);
  cudaMemcpyAsync(y, halfway, n * sizeof(float), cudaMemcpyDeviceToDevice);
  cudaFree(halfway);
}

int main() {
  timeval began;
  gettimeofday(&began, nullptr);
  only_in_another_file();
}
"""


def define(steps, cuda=PROGRAM, params=None, **keywords):
    Path("k.cu").write_text(cuda)
    arguments = {"x": Input("n"), "by": Scalar(2.0), "y": Output("n")}
    problem = Problem("k", axes=["n"], shapes=[300], arguments=arguments, reference=lambda x, by: by * x)

    @problem.variant(Path("k.cu").resolve(), params, **keywords)
    def only(case, params):
        return steps(case, params)

    return problem


def is_right(problem, device, by=3.0, **params):
    x = torch.randn(300, device=device)
    return torch.equal(explorer.kernel(problem).using(Config("only", params))(x, by), by * x)


def by_name(case, params):
    return Launch("scale<2, float>", grid=3, block=64, args=[case.x, case.y, case.by, case.n, None])


def by_launcher(case, params):
    return Call("launch<items>", args=[case.x, case.y, case.by, case.n, Stream])


def by_default_stream(block):
    return lambda case, params: Call("on_the_default_stream", args=[case.x, case.y, case.by, case.n, block])


def build_of(problem, **params):
    return problem.lower(problem.bind(problem.case(300), H100), Config("only", params))


def test_a_whole_program_is_launched_by_name(call_device):
    assert is_right(define(by_name), call_device)


def test_only_what_nvrtc_refuses_goes_to_nvcc():
    kernel = PROGRAM[PROGRAM.index("template") : PROGRAM.index("template <int items, class T>\ncudaError_t")]
    guarded = f"{kernel}\n#ifndef __CUDACC_RTC__\nint main() {{}}\n#endif"
    assert not compiled(build_of(define(by_name, guarded))).has_host_code
    assert compiled(
        build_of(define(by_name, f"#include <cstdlib>\nvoid stop() {{ exit(1); }}\n{kernel}"))
    ).has_host_code


def test_a_launcher_is_swept_and_a_config_that_does_not_compile_fails_alone(device):
    sweep(define(by_launcher, params={"items": [1, 3]}), device, exhaustive=True)
    trials = searched()
    assert sorted(trials.status) == ["compile_error", "ok"]
    assert trials[trials.status == "compile_error"].message.item().startswith("k.cu(14): error: static assertion")


def test_configs_share_runs_of_nvcc_and_keep_their_own_values(call_device):
    cuda = """#include <cstdio>
    #if WIDE
    #define WIDTH 2
    #else
    #define WIDTH 1
    #endif
    static_assert(WIDTH * items != 14);
    extern "C" void launch(float* y);
    extern "C" __global__ void fill(float* y) { *y = WIDTH * items; }
    void launch(float* y) { fill<<<1, 1>>>(y); }"""
    problem = define(lambda case, params: Call("launch", args=[case.y]), cuda, {"WIDE": [0, 1], "items": [3, 5, 7]})
    configs = [{"WIDE": wide, "items": items} for items in (3, 7, 5) for wide in (0, 1)]
    pool = CompilePool(size=1)
    try:
        futures = [pool.submit(build_of(problem, **each)) for each in configs]
        assert "k.cu(7): error: static assertion" in futures.pop(3).exception().message
        images = [future.result().image for future in futures]
    finally:
        pool.close()
    assert images[0] == images[1] and images[3] == images[4]
    x = torch.ones(300, device=call_device)
    assert [explorer.kernel(problem).using(Config("only", each))(x)[0].item() for each in configs[-2:]] == [5, 10]


def test_only_a_macro_that_a_header_reads_keeps_configs_apart():
    Path("library").mkdir()
    Path("library/gain.h").write_text("#if GAIN\n#endif")
    cuda, values = "#include <gain.h>\n#if OWN\n#endif", {"GAIN": [0, 1], "OWN": [0, 1]}
    problem = define(by_launcher, cuda, values, include_dirs=[Path("library").resolve()])
    first, other_own, other_gain = (
        build_of(problem, GAIN=gain, OWN=own).group for gain, own in [(0, 0), (0, 1), (1, 0)]
    )
    assert first == other_own != other_gain


def test_what_a_launcher_returns_or_throws_is_an_error(call_device):
    problem = define(by_launcher, params={"items": [1]})
    for by, message in [(-1.0, "it threw: it is negative"), (0.0, "launch<items>: .*[Ee]rror")]:
        with pytest.raises(ExplorerError, match=message):
            is_right(problem, call_device, by, items=1)
    assert is_right(problem, call_device, items=1)


def test_a_launchers_arguments_and_launches_are_checked(call_device):
    assert is_right(define(by_default_stream(32)), call_device)
    with pytest.raises(ExplorerError, match="cannot take 70000 as argument 5"):
        is_right(define(by_default_stream(70000)), call_device)
    with pytest.raises(ExplorerError, match=r"1024 threads|cudaErrorInvalid"):
        is_right(define(by_default_stream(2048)), call_device)


def test_a_name_that_the_source_lacks_is_pointed_out():
    with pytest.raises(TrialFailure, match="does not declare; did you mean 'launch'"):
        compiled(build_of(define(lambda case, params: Call("lanch", args=[case.x]), "void launch(float*) {}")))


def test_a_makefiles_flags_and_any_folder_name_reach_nvcc():
    folder = Path("a b,$(touch ran)").resolve()
    folder.mkdir()
    (folder / "hopper.h").write_text("#ifdef __CUDA_ARCH_FEAT_SM90_ALL\nint built = for_sm_90a;\n#endif")
    problem = define(
        by_name, f"#include <hopper.h>\n{PROGRAM}", flags="-O3 -arch=sm_90a -lcublas", include_dirs=[folder]
    )
    with pytest.raises(TrialFailure) as failure:
        compiled(build_of(problem))
    assert failure.value.message.startswith(f'{folder}/hopper.h(2): error: identifier "for_sm_90a"')
    assert not Path("ran").exists()


def test_check_says_that_tensor_core_code_compiles_and_was_not_run():
    pytest.importorskip("cutlass_library")
    cuda = """#include <cute/arch/mma_sm80.hpp>
    using Mma = cute::SM80_16x8x4_F32TF32TF32F32_TN;
    __global__ void k(float* y) { Mma::fma(y[0], y[1], y[2], y[3], 1, 2, 3, 0, 0, 0, 0); }"""
    python = """
    import torch
    from explorer import Launch, Output, Problem
    problem = Problem("cores", axes=["n"], arguments={"y": Output("n")}, reference=lambda case: torch.zeros(4))

    @problem.variant("cores.cu", arch="sm_80")
    def only(case, params):
        return Launch("k", grid=1, block=32, args=[case.y])
    """
    code, out, _ = run("check", write_problem("cores", python, cuda), "--shape", 4, "--device", "cpu")
    assert "it compiles for sm_90, and was not run" in out and "<cute/arch/mma_sm80.hpp>" in out
    assert code == 1 and out.endswith("\n1 compiled for the GPU, and not run: check that on a GPU\n")


def test_a_machine_without_nvcc_is_told_so(monkeypatch):
    monkeypatch.setattr(nvcc, "find", lambda: None)
    with pytest.raises(explorer.Unavailable, match="needs nvcc"):
        build_of(define(by_name)).compile()


@pytest.mark.gpu
def test_a_launcher_keeps_its_place_on_any_stream_and_in_a_graph():
    streamed, default = (
        explorer.kernel(define(steps, params={"items": [1]})) for steps in (by_launcher, by_default_stream(64))
    )
    x = torch.zeros(300, device="cuda")
    for kernel in (streamed, default):
        kernel(x)
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(20_000_000)
            assert torch.equal(kernel(x.normal_()), 2 * x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = streamed(x)
        with pytest.raises(ExplorerError, match="cannot be captured"):
            default(x)
    x.normal_()
    graph.replay()
    assert torch.equal(y, 2 * x)


@pytest.mark.gpu
def test_cub_is_called_by_its_own_name():
    def steps(case, params):
        return Call(
            "cub::DeviceScan::InclusiveSum", args=[Workspace("cub", 1 << 16), 1 << 16, case.x, case.y, case.n, Stream]
        )

    x = torch.arange(300.0, device="cuda")
    assert torch.equal(explorer.kernel(define(steps, "#include <cub/device/device_scan.cuh>"))(x), x.cumsum(0))


VARIABLES = """
namespace tables { __constant__ float copy[512]; }
struct Terms { int count; float by; };
static __constant__ Terms terms;
__device__ float* target;
__device__ float pair[2], by;
__device__ unsigned calls;
__constant__ float nothing[2] = {0, 0};
__global__ void k() {
  if (threadIdx.x == 0) atomicAdd(&calls, 1);
  const int i = threadIdx.x;
  if (i < terms.count) target[i] = tables::copy[i] * terms.by * (by * pair[i % 2]) + nothing[i % 2];
}
"""


def filling(*left_out, last=Launch("k", grid=1, block=512, args=[])):  # noqa: B008
    def steps(case, params):
        values = {"tables::copy": case.x, "terms": Struct("if", case.n, case.by), "target": case.y}
        values |= {"pair": Struct("ff", 0.5, 0.5), "by": 2}
        return [*(Symbol(name, value) for name, value in values.items() if name not in left_out), last]

    return steps


@pytest.mark.parametrize("host_code", ["", "void launch() { k<<<1, 512>>>(); }"])
def test_variables_are_filled_from_tensors_numbers_and_structs(host_code, call_device):
    assert is_right(define(filling(), VARIABLES + host_code), call_device)


@pytest.mark.parametrize("name", ["tables::copy", "terms", "pair"])
def test_a_variable_that_nothing_fills_is_pointed_out(name):
    with pytest.raises(TrialFailure, match=f"a kernel reads {name.rpartition(':')[2]}, and the plan does not fill it"):
        compiled(build_of(define(filling(name), VARIABLES)))


def test_a_launcher_shares_variables_with_its_plan_or_gets_a_hint(device):
    cuda = VARIABLES + "void launch() { k<<<1, 512>>>(); }"
    by_name = filling()
    sweep(define(lambda case, params: [*by_name(case, params), Zero(case.y), Call("launch")], cuda), device)
    with pytest.raises(ExplorerError, match="a kernel reads by"):
        sweep(define(filling("by", last=Call("launch")), cuda), device)


def test_a_variable_that_is_too_small_is_refused(call_device):
    with pytest.raises(ExplorerError, match="holds 2048 bytes, and the plan fills it with 2052"):
        explorer.kernel(define(filling(), VARIABLES))(torch.ones(513, device=call_device))


@pytest.mark.gpu
def test_streams_and_graphs_take_turns_with_a_variable():
    slow = VARIABLES.replace(
        "  const int i", "  for (auto t = clock64(); clock64() - t < 400000;) {}\n  __threadfence();\n  const int i"
    )
    kernel = explorer.kernel(define(filling(), slow.replace("__constant__ float copy", "__device__ float copy")))
    xs, streams = torch.randn(3, 300, device="cuda"), [torch.cuda.Stream() for _ in range(3)]
    kernel(xs[0])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        streams[0].wait_stream(torch.cuda.current_stream())
        captured = [kernel(xs[2], 4.0)]
        with torch.cuda.stream(streams[0]):
            captured.append(kernel(xs[2], 8.0))
        torch.cuda.current_stream().wait_stream(streams[0])
    results = []
    for _ in range(10):
        for index, stream in enumerate(streams):
            with torch.cuda.stream(stream):
                if index == 2:
                    graph.replay()
                    results += [(captured[0].clone(), 4 * xs[2]), (captured[1].clone(), 8 * xs[2])]
                else:
                    results.append((kernel(xs[index], 1.0 + index), (1 + index) * xs[index]))
    torch.cuda.synchronize()
    assert all(torch.equal(*pair) for pair in results)


@pytest.mark.parametrize(
    ("step", "cuda", "held"),
    [
        ('Call("launch", args=[case.y])', "void launch(float*) {}", 'the step Call("launch")'),
        ('Symbol("by", 2)', "__constant__ float by;", 'the step Symbol("by")'),
        ('Launch("k", grid=1, block=1, args=[])', "__global__ void k() {}\nvoid f() { k<<<1, 1>>>(); }", "host code"),
    ],
)
def test_an_export_says_what_it_cannot_hold_and_writes_nothing(step, cuda, held):
    python = f"""
    from explorer import Launch, Output, Problem
    from explorer.model.plan import Call, Symbol
    problem = Problem("held", axes=["n"], arguments={{"y": Output("n")}}, reference=None)

    @problem.variant("held.cu")
    def only(case, params):
        return {step}
    """
    swept(write_problem("held", python, cuda), (8,))
    code, _, err = run("export", "held", "--format", "header", "-o", "held.cuh")
    assert code and held in err and not Path("held.cuh").exists()
