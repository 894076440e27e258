import shutil
import sys

import pytest
import torch

from explorer import InputError, Unavailable
from explorer.catalog import find_problem
from explorer.paths import SHIPPED
from explorer.sweeps.plan_file import read_plan

PROBLEM = find_problem("histogram")
data, rivals = (sys.modules[each.__module__] for each in (PROBLEM.reference, PROBLEM.rivals["CUB"]))
LENGTH = 400_000


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    monkeypatch.setattr(data, "CHUNK", 1 << 16)
    torch.manual_seed(0)


def made(**options):
    return PROBLEM.inputs(PROBLEM.case(LENGTH, options=options))


@pytest.mark.parametrize("contention", [0, 10, 90, 100])
def test_contention_is_the_share_set_to_one_value(contention):
    share = contention / 100
    commonest = made(contention=contention).bincount().max().item() / LENGTH
    assert commonest == pytest.approx(share + (1 - share) / 256, abs=0.002)


def test_sorted_bytes_rise_through_every_value():
    x = made(distribution="sorted")
    assert x.unique_consecutive().tolist() == list(range(256))


def test_one_bank_stays_in_one_bank_under_contention():
    assert made(distribution="one_bank", contention=40).unique().tolist() == list(range(0, 256, 32))


def test_an_image_is_smooth_and_has_many_shades():
    x = made(distribution="image")
    assert x.float().diff().abs().mean() < 4
    assert len(x.unique()) > 200


@pytest.mark.parametrize("options", [{"contention": 101}, {"distribution": "zipf"}])
def test_unknown_data_is_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        PROBLEM.case(10, options=options)


@pytest.mark.parametrize("length", [0, 1, 1023, 1024, 1025, LENGTH])
def test_the_reference_equals_bincount(length):
    x = made(contention=10)[:length]
    assert torch.equal(PROBLEM.reference(x), torch.bincount(x, minlength=256))


def test_the_plan_has_gpu_modes_cases_and_two_long_ones():
    jobs = read_plan(SHIPPED / "sweeps" / "histogram.toml")
    cases = {(job.case.length, job.case.options.get("contention")) for job in jobs}
    short = {(length, 10) for length in (1310720, 2621440, 5242880, 10485760)}
    assert cases >= short | {(2621440, 40), (2621440, 90), (2**26, 0), (2**30, 0)}


def test_cub_is_left_out_without_nvcc(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(Unavailable, match="nvcc"):
        rivals.build_cub("sm_90")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_cub_is_built_once():
    first = rivals.build_cub("sm_90").stat()
    assert first.st_size > 0
    assert rivals.build_cub("sm_90").stat().st_mtime_ns == first.st_mtime_ns


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("name", PROBLEM.rivals)
def test_rivals_count_right(name):
    x = made(contention=10)
    assert PROBLEM.rivals[name](x.cuda()).tolist() == PROBLEM.reference(x).tolist()
