"""`@explorer.autotune`, through the interpreter and again on a GPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st
from triton.tools.tensor_descriptor import TensorDescriptor
from user_files import environment, run, searched

import explorer
from explorer.autotuning import tuning
from explorer.autotuning.head_start import is_likely_untuned
from explorer.autotuning.memory import Memory
from explorer.backends.triton.steps import with_tensors

NONE, HALF_OUTPUT, WILD_WRITE, OFF_BY_ONE, REFUSED = range(5)


@triton.jit
def twice(x, y, length, BLOCK: tl.constexpr, FAULT: tl.constexpr = 0):
    tl.static_assert(FAULT != 4, "this config is not supported")
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if FAULT == 2:
        tl.store(y + at.to(tl.int64) + (1 << 44), 1)
    inside = at < (length // 2 if FAULT == 1 else length)
    tl.store(y + at, 2 * tl.load(x + at, mask=inside) + (1 if FAULT == 3 else 0), mask=inside)


def blocks(meta):
    return (triton.cdiv(meta["length"], meta["BLOCK"]),)


def faulty(*faults):
    return [triton.Config({"BLOCK": 64 << place % 2, "FAULT": fault}) for place, fault in enumerate(faults)]


def statuses():
    return {(json.loads(row.params)["FAULT"], row.status.replace("stopped", "ok")) for row in searched().itertuples()}


def no_tuning(monkeypatch):
    monkeypatch.setattr(tuning, "tune", lambda call: pytest.fail(f"{call.case} was tuned"))


def test_wrong_and_faulting_configs_lose_even_if_they_come_first(call_device, capfd):
    kernel = explorer.autotune(faulty(HALF_OUTPUT, WILD_WRITE, NONE, NONE, REFUSED), key=["length"])(twice)
    x = torch.randn(100, device=call_device)
    y = 2 * x  # The output holds the answer already, which must not hide the config that skips half of it.
    kernel[blocks](x, y, 100)
    assert kernel.best_config.kwargs["FAULT"] == NONE and torch.equal(y, 2 * x)
    assert statuses() == {(WILD_WRITE, "crashed"), (HALF_OUTPUT, "wrong"), (NONE, "ok"), (REFUSED, "compile_error")}
    out, err = capfd.readouterr()
    assert not out and "(5 configs, " in err.splitlines()[-1]


def test_a_reference_overrules_the_majority(call_device):
    configs = faulty(OFF_BY_ONE, OFF_BY_ONE, NONE)
    kernel = explorer.autotune(configs, key=["length"], reference=lambda given: 2 * given)(twice)
    x, y = torch.randn(100, device=call_device), torch.empty(100, device=call_device)
    kernel[blocks](x, y, length=100)
    assert statuses() == {(OFF_BY_ONE, "wrong"), (NONE, "ok")} and torch.equal(y, 2 * x)


def test_a_winner_serves_the_next_process_until_the_source_or_the_configs_change(call_device, monkeypatch):
    def call(function=twice, sizes=(64, 128), length=100):
        kernel = explorer.autotune({"BLOCK": sizes}, key=["length"])(function)
        x = torch.ones(length, device=call_device)
        kernel[blocks](x, x, length)
        assert x.tolist() == [2] * length  # The tensor is its own output, and was doubled once.
        return kernel.best_config

    assert is_likely_untuned(twice.fn)
    winner = call()
    assert not is_likely_untuned(twice.fn) and is_likely_untuned(partial_sums.fn)
    no_tuning(monkeypatch)
    assert call() == winner
    edited = triton.jit(twice.fn)
    edited._unsafe_update_src(twice.src.replace("2 * tl", "3 * tl"))
    for change in ({"function": edited}, {"sizes": (64, 256)}, {"length": 50}):
        with pytest.raises(pytest.fail.Exception, match="was tuned"):
            call(**change)
    assert f"BLOCK={winner.kwargs['BLOCK']}" in run("best", "twice")[1]
    assert run("report", "twice")[0] == 0 and "majority" in Path("reports/twice.html").read_text()
    if call_device == "cuda":
        assert run("export", "twice", "-o", "team.json")[0] == 0
        monkeypatch.setenv("EXPLORER_DATA", "elsewhere")
        monkeypatch.setenv("EXPLORER_CONFIGS", "team.json")
        assert call() == winner


@triton.jit
def partial_sums(x, parts, total, length, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    part = tl.sum(tl.load(x + at, mask=at < length, other=0))
    tl.store(parts + tl.program_id(0), part)
    tl.atomic_add(total, part)


def test_results_that_depend_on_the_config_are_named_and_can_be_left_out(call_device):
    x, parts, total = (each.to(call_device) for each in (torch.rand(128), torch.zeros(4), torch.ones(1)))
    keywords = {"configs": {"BLOCK": [32, 64]}, "key": [], "reset_to_zero": ["total"]}
    with pytest.raises(explorer.InputError, match=r"(?s)no majority.*unchecked=\['parts'\]"):
        explorer.autotune(**keywords)(partial_sums)[blocks](x, parts, total, 128)
    assert not parts.any() and total.item() == 1
    explorer.autotune(**keywords, unchecked="parts")(partial_sums)[blocks](x, parts, total, 128)
    torch.testing.assert_close(total[0], x.sum())
    assert "partial_sums" in run("best")[1]


@triton.jit
def add_tiles(source, sums, strides, rows, ROWS: tl.constexpr, IS_EVEN: tl.constexpr, KIND: tl.constexpr):
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, 16)[None, :]
    tile = source.load([tl.program_id(0) * ROWS, 0]).to(KIND)
    tl.atomic_add(sums + row * strides[0] + column * strides[1], tile, mask=None if IS_EVEN else row < rows)


def test_hooks_heuristics_pruning_descriptors_and_strides(call_device):
    def prepare(named):
        named["source"].block_shape = [named["ROWS"], 16]
        named["sums"].zero_()

    def prune(configs, named, **keywords):
        return [each for each in configs if each.kwargs["ROWS"] <= keywords["rows"]]

    configs = [triton.Config({"ROWS": rows, "KIND": tl.float32}, pre_hook=prepare) for rows in (8, 16, 64)]
    kernel = triton.heuristics({"IS_EVEN": lambda named: named["rows"] % named["ROWS"] == 0})(add_tiles)
    kernel = explorer.autotune(configs, ["rows"], {"early_config_prune": prune})(kernel)
    x, whole = torch.randn(24, 16, device=call_device).half(), torch.ones(16, 51, device=call_device)
    sums, expected = whole[:, 3::2].T, whole.clone()
    expected[:, 3::2] = x.T
    for _ in range(2):
        source = TensorDescriptor.from_tensor(x, [1, 16])
        kernel[lambda meta: (triton.cdiv(24, meta["ROWS"]),)](source, sums, sums.stride(), rows=24)
        assert torch.equal(whole, expected)
    assert len(searched()) == 2 and set(searched().status) <= {"ok", "stopped"}


@pytest.mark.gpu
def test_torch_compile_takes_the_kernel():
    kernel = explorer.autotune({"BLOCK": [64, 128], "FAULT": NONE}, key=["length"])(twice)

    @torch.compile(fullgraph=True)
    def doubled(x):
        y = torch.empty_like(x)
        kernel[lambda meta: (triton.cdiv(100, meta["BLOCK"]),)](x, y, 100)
        return y

    x = torch.randn(100, device="cuda")
    assert torch.equal(doubled(x), 2 * x)


@pytest.mark.gpu
def test_graph_capture_never_tunes(monkeypatch):
    kernel = explorer.autotune({"BLOCK": [64, 128]}, key=["length"])(twice)
    x, y, graph = torch.randn(100, device="cuda"), torch.zeros(100, device="cuda"), torch.cuda.CUDAGraph()
    no_tuning(monkeypatch)
    with pytest.warns(match="graph capture"), torch.cuda.graph(graph):
        kernel[blocks](x, y, 100)
    graph.replay()
    assert torch.equal(y, 2 * x) and not kernel.cache


LAYOUTS = st.tuples(st.sampled_from([torch.uint8, torch.int16, torch.int64]), *[st.integers(0, 9)] * 3)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(LAYOUTS, min_size=1, max_size=5))
def test_copies_keep_values_alignment_and_overlap(layouts):
    memory = torch.arange(1024).byte()
    args = {
        f"t{number}": memory.view(dtype).as_strided([size], [stride], offset)
        for number, (dtype, size, stride, offset) in enumerate(layouts)
    }
    buffers = Memory(args)
    copies = with_tensors(buffers.stand_ins(args), buffers.copy("cpu"))
    for name, tensor in args.items():
        assert tensor.data_ptr() % 16 == copies[name].data_ptr() % 16
        for changed in (tensor, copies[name]):
            changed[:1] += 1
        assert all(torch.equal(args[each], copies[each]) for each in args)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"configs": {"BLOCK": []}}, "no value for BLOCK"),
        ({"configs": [{"BLOCK": 64}]}, "list of triton.Config"),
        ({"configs": dict.fromkeys("ABCDEFG", range(10))}, "10,000,000 combinations"),
        ({"unchecked": ["yy"]}, "did you mean 'y'"),
        ({"reference": 2}, "must be a function"),
        ({"configs": {"BLOCK": [64], "length": [1]}}, "called with length, which its configs also set"),
        ({}, "takes CUDA tensors"),
    ],
)
def test_a_mistake_is_named(keywords, message):
    with pytest.raises(explorer.InputError, match=message):
        kernel = explorer.autotune(**{"configs": {"BLOCK": [64, 128]}, "key": []} | keywords)(twice)
        kernel[blocks](torch.ones(4), torch.ones(4), 4)


def test_triton_is_imported_only_when_it_is_used():
    program = "import sys, explorer.catalog as c; from explorer import autotune; c.built_in('fps'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], env=environment(), text=True).split()
    assert "explorer.backends.triton" in modules and "triton" not in modules
