"""`explorer.accelerate` and `explorer run`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from user_files import environment

import explorer
from explorer.model.fingerprint import variant_digests
from explorer.results.index import user_index_path
from explorer.runtime.choice import forget_choices
from explorer.runtime.kernel import hardware_of


def winner(device, name, shape, dtype="bfloat16", ours=100, theirs=200, **options):
    """An entry of the user's index, with the default config and made-up times."""
    problem, hardware = explorer.kernel(name).problem, hardware_of(torch.empty(0, device=device).device)
    case = problem.case(shape, dtype, options)
    untuned = problem.space(problem.bind(case, hardware)).untuned()
    config = next(each for each in untuned if device == "cuda" or name != "matmul" or each.variant == "portable")
    return {
        **{"problem": name, "family": problem.family, "shape": shape, "axes": case.axes, "dtype": dtype},
        **{"options": case.options, "device": hardware.name, "variant": config.variant, "params": dict(config.params)},
        **{"time_us": ours, "rivals_us": {"torch": theirs}, "source_digest": variant_digests(problem)[config.variant]},
    }


def remember(*winners):
    user_index_path().parent.mkdir(exist_ok=True)
    user_index_path().write_text(json.dumps({"format": 1, "configs": winners}))
    forget_choices()


def test_a_training_step_under_autocast_has_its_three_products_replaced(device):
    remember(
        winner(device, "matmul", [24, 41, 32], layout="nt", biased=True),
        winner(device, "matmul", [24, 32, 41], layout="nn"),
        winner(device, "matmul", [41, 32, 24], layout="tn"),
    )
    layer, x = torch.nn.Linear(32, 41, device=device), torch.randn(2, 12, 32, device=device, requires_grad=True)

    def step():
        with torch.autocast(device, torch.bfloat16):
            y = layer(x)
        return y, *torch.autograd.grad(y.float().square().mean(), [x, layer.weight, layer.bias])

    expected = step()
    with explorer.accelerate() as acceleration:
        found = step()
    assert list(acceleration.replaced.values()) == [1, 1, 1]
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0.02, atol=0.02 * theirs.abs().mean().item(), check_stride=True)
    step()
    assert acceleration.replaced.total() == 3 and "measured at 2.00x torch" in str(acceleration)


def test_torch_keeps_its_errors_its_settings_and_the_calls_that_differ(device):
    remember(*(winner(device, "matmul", [24, 32, 41], layout="nn", biased=each) for each in (False, True)))
    a, b, bias = (torch.randn(shape, device=device).bfloat16() for shape in [(24, 41), (41, 32), 32])
    with explorer.accelerate() as acceleration:
        for wrong in (lambda: a @ b.T, lambda: a @ b.half(), lambda: torch.addmm(bias[1:], a, b)):
            with pytest.raises(RuntimeError):
                wrong()
        torch.addmm(bias, a, b, alpha=2), torch.addmm(bias.expand(24, 32), a, b), a.float() @ b.float()
        torch.mm(a, b, out=a.new_empty(0)), torch.mm(a, b, out=a.new_empty(32, 24).T), a[:0] @ b
        if device == "cpu":  # On a GPU, torch takes this setting only with cuBLASLt.
            try:
                torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False, False
                a @ b
            finally:
                torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = True
        assert not acceleration.replaced
        out = a.new_empty(24, 32)
        assert torch.mm(a, b, out=out) is out and acceleration.replaced.total() == 1
    torch.testing.assert_close(out, (a.float() @ b.float()).bfloat16(), atol=0.01, rtol=0.02)


@pytest.mark.parametrize(
    ("changes", "rows", "columns", "is_replaced"),
    [
        ({"theirs": 110}, 64, 40, True),
        ({"theirs": 101}, 64, 40, False),
        ({"ours": 5, "theirs": 25}, 64, 40, False),  # The host's time would eat the gain.
        ({"theirs": 200}, 50, 40, True),
        ({"theirs": 110}, 50, 40, False),
        ({"theirs": 200}, 64, 41, False),
        ({"theirs": 200}, 200, 40, False),
    ],
)
def test_only_a_measured_gain_counts_and_near_it_only_a_large_one(device, changes, rows, columns, is_replaced):
    remember(winner(device, "sum_dim-1", [64, 40], "float32", **changes))
    x = torch.randn(rows, columns, device=device)
    with explorer.accelerate() as acceleration:
        found = x.sum(1, keepdim=True)
    torch.testing.assert_close(found, x.sum(1, keepdim=True), check_stride=True)
    assert acceleration.replaced.total() == is_replaced


@pytest.mark.parametrize("change", [{"source_digest": "edited"}, {"rivals_us": {}}, {"rivals_us": {"torch": 90}}])
def test_with_nothing_to_gain_no_op_is_touched(device, change):
    remember(winner(device, "sum_dim-1", [64, 40], "float32") | change)
    with explorer.accelerate() as acceleration:
        assert acceleration.ops == [] and "no sweep of yours" in str(acceleration)


def test_reductions_with_indices_and_histograms(device):
    remember(winner(device, "maxidx_dim1", [3, 50, 4], "float32"), winner(device, "histogram", [999], "uint8"))
    x, data = torch.randn(3, 50, 2, 2, device=device), torch.randint(200, [999], dtype=torch.uint8, device=device)

    def results():
        return *x.max(-3), *x.transpose(2, 3).max(1), data.bincount(minlength=256), data.bincount()

    with explorer.accelerate() as acceleration:
        found = results()
        with pytest.raises(IndexError):
            x.max(4)
    torch.testing.assert_close(found, results(), check_stride=True)
    assert acceleration.replaced.total() == 2


@pytest.mark.gpu
def test_in_a_graph_and_under_torch_compile():
    remember(winner("cuda", "matmul", [256, 512, 128], layout="nt"))
    x, weight = torch.randn(256, 128, device="cuda").bfloat16(), torch.randn(512, 128, device="cuda").bfloat16()
    graph = torch.cuda.CUDAGraph()
    with explorer.accelerate() as acceleration:
        with torch.cuda.graph(graph):
            captured = x @ weight.T
        x.normal_()
        graph.replay()
        compiled = torch.compile(lambda x, weight: (x @ weight.T).relu())(x, weight)
    expected = (x.float() @ weight.float().T).bfloat16()
    torch.testing.assert_close((captured, compiled), (expected, expected.relu()), atol=0.01, rtol=0.02)
    assert acceleration.replaced.total() >= 2


@pytest.mark.parametrize(
    ("words", "ending", "code", "said"),
    [
        (["folder/script.py"], "sys.exit(7)", 7, ""),
        (["-m", "folder.script"], "open('/dev/full', 'wb', 0).write(b'x')", 1, "OSError"),
    ],
)
def test_a_script_gets_its_arguments_and_gives_its_exit_code(words, ending, code, said):
    Path("folder").mkdir()
    Path("folder/script.py").write_text(
        "import atexit, pickle, sys\nclass Checkpoint: pass\n"
        f"atexit.register(lambda: pickle.dumps(Checkpoint()) and print(__name__, sys.argv[1:], sys.path[0]))\n{ending}"
    )
    command = [sys.executable, "-m", "explorer", "run", *words, "-h", "--lr=3", "-m", "--", "a b"]
    ended = subprocess.run(command, env=environment(), text=True, capture_output=True, check=False)
    folder = os.path.realpath("." if "-m" in words else "folder")
    assert (ended.returncode, ended.stdout) == (code, f"__main__ ['-h', '--lr=3', '-m', '--', 'a b'] {folder}\n")
    assert said in ended.stderr and "scripts.py" not in ended.stderr
    assert ended.stderr.splitlines()[-1].startswith("explorer replaced nothing")
