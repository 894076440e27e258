"""Which configs a call may get, given what the sweeps found. Each test runs on the user's index and on an export."""

import json
import random
import shutil
from pathlib import Path

import pytest
from recorded import trial
from user_files import doubling, run

import explorer
from explorer.catalog import definition_of, find_problem, locator
from explorer.errors import InputError
from explorer.model.fingerprint import variant_digests
from explorer.model.hardware import H100
from explorer.results.index import remember, user_index_path
from explorer.results.schema import case_columns, to_table
from explorer.results.standing import failures_in, standings
from explorer.results.store import TrialWriter
from explorer.runtime.choice import choices, tuned_configs
from explorer.search.warm_start import leaderboards_in, without_failures

SIZES = [64, 128, 256, 512]  # The first is the default.
FAILS_AT = [{"shape": [7], "reason": "y[6] is 0, expected 2"}]


@pytest.fixture(autouse=True)
def own_index():
    explorer.use(None)
    yield
    explorer.use(None)


@pytest.fixture(params=["index", "export"])
def offered(request):
    """The block sizes that a call of some length is offered, best first."""

    def block_sizes(length, path="twice"):
        explorer.use(None)
        if request.param == "export":
            assert run("export", "-o", "team.json")[0] == 0
            explorer.use("team.json")
        problem = find_problem(path)
        found = choices(problem, problem.bind(problem.case([length]), H100))
        return list(dict.fromkeys(each.config.params["block_size"] for each in found))

    return block_sizes


def twice(folder="."):
    doubling(block_sizes=SIZES)
    Path(folder).mkdir(exist_ok=True)
    for name in ("twice.py", "twice.cu"):
        Path(name).rename(Path(folder, name))
    return f"{folder}/twice"


def swept(length, winner, wrong=(), path="twice", **extra):
    """Stores what a sweep on a GPU would, and returns the rows."""
    problem = find_problem(path)
    columns = case_columns(problem.case([length])) | {
        "run_id": str(random.random()),
        "device": H100.name,
        "variant": "simple",
        "family": problem.family,
        "definition": definition_of(problem),
        "source_digest": variant_digests(problem)["simple"],
    }

    def row(size, **own):
        return trial(params=json.dumps({"block_size": size, "fault": 0}), **columns, **own)

    rows = [row(size, status="wrong") for size in wrong]
    if winner:
        rows.append(row(winner, phase="runoff", extra=json.dumps({"rank": 0, "definition": locator(problem)} | extra)))
    with TrialWriter(Path("sweeps/results")) as writer:
        writer.add(*rows)
    remember(next(iter(standings(rows)), None), rows)
    return rows


def edit():
    Path("twice.cu").write_text(Path("twice.cu").read_text() + "// An edit.\n")


def test_a_config_that_was_wrong_anywhere_serves_only_the_case_that_it_won(offered):
    twice()
    swept(1024, 256)
    assert offered(1000) == [256, 64]
    swept(9999, 128, wrong=[256])
    assert (offered(1000), offered(1024)) == ([128, 64], [256, 128, 64])


def test_a_wrong_default_gives_way_to_its_neighbour(offered):
    twice()
    swept(1024, 256, wrong=[64])
    assert offered(1000) == [256, 128]


def test_after_a_winner_fails_on_an_awkward_shape_only_sound_winners_serve_other_shapes(offered):
    twice()
    swept(1024, 256, fails_at=FAILS_AT)
    assert offered(1024) == [256]
    with pytest.raises(InputError, match=r"is wrong at 7: y\[6\] is 0(.|\n)*`require`"):
        offered(1000)
    swept(9999, 128)
    assert offered(1000) == [128]


def test_a_mended_source_is_trusted_again_but_its_old_failing_winner_is_not(offered):
    twice()
    swept(1024, 256, fails_at=FAILS_AT)
    edit()
    swept(9999, 128)
    assert offered(1000) == [128, 64]
    swept(1024, 256)
    assert offered(1000) == [256, 128, 64]


def test_a_winner_whose_edited_source_has_failed_is_not_called():
    twice()
    swept(1024, 256)
    edit()
    swept(9999, None, wrong=[64, 128])
    problem = find_problem("twice")
    with pytest.raises(InputError, match="has failed since an edit"):
        next(choices(problem, problem.bind(problem.case([1024]), H100)))


@pytest.mark.parametrize("seed", range(4))
def test_no_order_of_sweeps_lends_a_wrong_config_or_withholds_a_right_one(offered, seed):
    twice()
    rng, wrong, winners, rows = random.Random(seed), set(), set(), []
    for length in rng.sample(range(100, 5000), 3):
        winner, failing = rng.sample(SIZES, 2)
        rows += swept(length, winner, wrong=[failing])
        wrong.add(failing)
        winners.add(winner)
        assert winners - wrong <= set(offered(50)) <= set(SIZES) - wrong
    boards = without_failures(leaderboards_in(to_table(rows)), failures_in(rows))
    assert {json.loads(each[1])["block_size"] for _, leaders in boards for each in leaders} == winners - wrong
    assert {best.params["block_size"] for best in tuned_configs() if best.problem == "twice"} == winners - wrong


def test_problems_of_one_name_share_neither_configs_nor_failures(offered):
    one, other, third = twice("a"), twice("b"), twice("c")
    swept(1024, 256, wrong=[128], path=one)
    swept(1024, 128, wrong=[64], path=other)
    assert [offered(1000, path) for path in (one, other, third)] == [[256, 64], [128], [64]]


def test_a_name_that_could_mean_either_lists_both():
    swept(1024, 256, path=twice("a"))
    assert explorer.kernel("twice").problem.name == "twice" and run("best", "twice")[0] == 0
    swept(1024, 128, path=twice("b"))
    explorer.use(None)
    with pytest.raises(InputError, match=r"a/twice.py(.|\n)*b/twice.py"):
        explorer.kernel("twice")
    for command in ("best", "report", "export"):
        code, _, err = run(command, "twice")
        assert code == 2 and "a/twice.py" in err and "b/twice.py" in err
    assert "256" in run("best", "a/twice")[1] and "block_size=128" not in run("best", "a/twice")[1]


def test_a_project_that_has_moved_keeps_its_configs_and_failures(offered):
    swept(1024, 256, wrong=[64], path=twice("old"))
    shutil.move("old", "new")
    assert offered(1000, "new/twice") == [256, 128]
    swept(1024, 512, path="new/twice")
    assert offered(1000, "new/twice") == [512, 128]


def test_an_index_of_the_first_release_serves_the_file_that_it_names():
    one, other = find_problem(twice("a")), find_problem(twice("b"))
    entry = {"problem": "twice", "shape": [1024], "dtype": "float32", "device": H100.name, "variant": "simple"}
    entry |= {"params": {"fault": 0, "block_size": 256}, "source_digest": "0" * 16}
    user_index_path().parent.mkdir()
    user_index_path().write_text(json.dumps({"format": 1, "configs": [entry], "definitions": {"twice": locator(one)}}))
    firsts = [next(choices(each, each.bind(each.case([1024]), H100))) for each in (one, other)]
    assert [each.config.params["block_size"] for each in firsts] == [256, 64]
    assert definition_of(explorer.kernel("twice").problem) == definition_of(one)


def test_a_configs_file_means_the_same_with_its_keys_sorted():
    problem, rng = find_problem("sum_dim1"), random.Random(0)
    shapes = [[2 ** rng.randrange(12) for _ in range(3)] for _ in range(20)]
    document = {"format": 1, "configs": [best.model_dump() | {"timestamp": 1e10} for best in tuned_configs()]}
    chosen = []
    for sort_keys in (False, True):
        Path("team.json").write_text(json.dumps(document, sort_keys=sort_keys))
        explorer.use("team.json")
        chosen.append([next(choices(problem, problem.bind(problem.case(shape), H100))) for shape in shapes])
    assert chosen[0] == chosen[1] and any("nearest case" in each.reason for each in chosen[0])


@pytest.mark.gpu
def test_a_kernel_that_drops_a_tail_is_never_called_on_one():
    import torch

    Path("copy_by.cu").write_text("""
    __global__ void copy(const float* x, float* y, int length) {
      const int first = (blockIdx.x * blockDim.x + threadIdx.x) * width;
      if (first + width <= length) for (int i = first; i < first + width; ++i) y[i] = x[i];
    }""")
    Path("copy_by.py").write_text("""
from explorer import Input, Launch, Output, Problem, ceil_div
problem = Problem("copy_by", axes=["n"], arguments={"x": Input("n"), "y": Output("n")}, reference=lambda x: x.clone())
@problem.variant("copy_by.cu", {"width": [4, 1]})
def only(case, params):
    return Launch("copy", grid=ceil_div(case.n, 128 * params.width), block=128, args=[case.x, case.y, case.n])
""")
    explorer.sweep("copy_by", [(1 << 24,), ((1 << 12) + 1,)], exhaustive=True, report=False)
    x = torch.rand((1 << 24) + 3, device="cuda")
    assert torch.equal(explorer.kernel("copy_by")(x), x)
