from pathlib import Path

import pytest
from user_files import doubling, run

from explorer import InputError, paths
from explorer.sweeps import plan_file
from explorer.sweeps.plan_file import read_plan

CLEAN = """# Größen
trials = 20

[[sweep]]
problems = ["min_dim1", "sum_dim1"]
shapes = [[8, 64, 33], [4, 1024, 16]]
dtypes = ["float32", "bfloat16"]

[[sweep]]
problems = ["fps"]
shapes = [[4, 1024, 128]]
time = "30s"
"""


def jobs(text):
    Path("plan.toml").write_bytes(text.encode())
    return [(job.case, job.budget) for job in read_plan(Path("plan.toml"))]


def test_a_plan_lists_every_combination_with_its_budget():
    found = jobs(CLEAN)
    assert [(case.problem, case.shape, case.dtype) for case, _ in found[:3]] == [
        ("min_dim1", (8, 64, 33), "float32"),
        ("min_dim1", (8, 64, 33), "bfloat16"),
        ("min_dim1", (4, 1024, 16), "float32"),
    ]
    assert [(budget.trials, budget.seconds) for _, budget in found] == [(20, None)] * 8 + [(None, 30)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# G", "\ufeff# G"),
        ("\n", "\r\n"),
        ("min_dim1", " Min_Dim1"),
        ("bfloat16", "BF16"),
        ("float32", "torch.Float32"),
        ("[[sweep]]", "[[Sweep]]"),
        ('[[sweep]]\nproblems = ["fps"]', '[[Sweep]]\nproblems = ["fps"]'),
        ("shapes", "SHAPE"),
        ("[8, 64, 33]", '"8,64,33"'),
        ("[8, 64, 33]", '"8 x 64 x 33"'),
        ("[8, 64, 33]", '["8", "64", "33"]'),
        ("[[4, 1024, 128]]", "[4, 1024, 128]"),
        ("[[4, 1024, 128]]", '"(4, 1024, 128)"'),
        ('["fps"]', '"FPS"'),
        ('"30s"', "30"),
        ("= 20", '= "20"'),
    ],
)
def test_a_plan_as_people_save_it_gives_the_same_sweep(old, new):
    assert old in CLEAN and jobs(CLEAN.replace(old, new)) == jobs(CLEAN)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "needs a [[sweep]] table"),
        (CLEAN.replace("trials", "trails"), "did you mean 'trials'"),
        (CLEAN.replace("= 20", "= 0"), "at least 1"),
        (CLEAN.replace("= 20", "= 2.5"), "trials"),
        (CLEAN.replace("= 20", "= 20\nTrials = 3"), "given twice"),
        (CLEAN.replace("fps", "fsp"), "unknown problem 'fsp'"),
        (CLEAN.replace("1024, 128", "1024"), "fps takes 3 sizes"),
        (CLEAN.replace("33]", "33"), "line"),
        (CLEAN.replace("fps", "__import__('os').mkdir('ran')"), "unknown problem"),
        (CLEAN + "#" * plan_file.MAX_PLAN_BYTES, "over the limit of 1 MiB"),
        (CLEAN + f"dtypes = {['float32'] * 400}\noptions = {{a = {[1] * 400}}}", "1 to 100,000"),
        (CLEAN + "x = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value[:20] if len(value) < 40 else "",
)
def test_a_bad_plan_is_refused_with_its_cause(text, said):
    Path("plan.toml").write_bytes(text.encode())
    code, _, err = run("sweep", "plan.toml", "--device", "replay")
    assert code == 2 and err.startswith("error: plan.toml") and said in err and not Path("ran").exists()


def test_a_problem_file_is_found_beside_the_plan(monkeypatch, tmp_path):
    doubling()
    Path("plan.toml").write_text('[[sweep]]\nproblems = "twice"\nshapes = [10, 20]')
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert [job.case.shape for job in read_plan(tmp_path / "plan.toml")] == [(10,), (20,)]


@pytest.mark.parametrize("plan", sorted((paths.SHIPPED / "sweeps").glob("*.toml")), ids=lambda path: path.name)
def test_each_shipped_plan_is_found_from_any_folder(plan):
    assert read_plan(Path("sweeps", plan.name))


def test_a_case_listed_twice_takes_the_later_budget_and_loses_no_variant():
    again = '[[sweep]]\nproblems = "fps"\nshapes = "4,1024,128"\ntrials = 5\n'
    assert [budget.trials for _, budget in jobs(CLEAN + again)] == [20] * 8 + [5]
    with pytest.raises(InputError, match=r"fps batch=4 .* is listed twice"):
        jobs(CLEAN + again + 'variants = "memory"')
