import os
from pathlib import Path

import pytest
from explorer.backends.cuda.binary import Binary

from explorer.backends.cuda.unit import Unit
from explorer.build import cache_limit
from explorer.build.cache import build_here
from explorer.errors import InputError


class Counting:
    def __init__(self):
        self.builds = 0

    def identity(self):
        return "counting"

    def build(self, unit):
        self.builds += 1
        return Binary(image=unit.source.encode() * 5000, kernels={}, compile_ms=1.0)


def build(toolchain, name):
    return build_here(toolchain, Unit("", f"{name:04}", (), (), (), "sm_90"))


@pytest.fixture(autouse=True)
def own_cache(monkeypatch):
    monkeypatch.setenv("EXPLORER_CACHE", "cache")


@pytest.mark.parametrize("damage", [lambda _: b"", lambda good: good[:-1], lambda good: good[:-1] + b"?"])
def test_a_damaged_binary_is_built_again(damage):
    toolchain = Counting()
    good = build(toolchain, 1)
    (entry,) = Path("cache/binaries").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert build(toolchain, 1) == build(toolchain, 1) == good and toolchain.builds == 2


def test_the_cache_stays_under_its_limit_and_keeps_what_is_in_use(monkeypatch):
    monkeypatch.setenv("EXPLORER_CACHE_SIZE", "1 MiB")
    for name in ("mine/notes.txt", "bundles/old/x.pt", "bundles/running/x.pt"):
        Path("cache", name).parent.mkdir(parents=True)
        Path("cache", name).touch()
    for name in ("mine/notes.txt", "mine", "bundles/old/x.pt", "bundles/old"):
        os.utime(Path("cache", name), (0, 0))
    toolchain = Counting()
    for number in range(1, 200):
        build(toolchain, number), build(toolchain, 0)
        assert sum(path.stat().st_size for path in Path("cache/binaries").iterdir()) <= 1 << 20
    assert toolchain.builds == 200 and len(list(Path("cache/binaries").iterdir())) > 35
    assert Path("cache/mine/notes.txt").exists() and [path.name for path in Path("cache/bundles").iterdir()] == [
        "running"
    ]


def test_a_cache_that_cannot_be_written_only_costs_time():
    Path("cache").touch()
    assert build(Counting(), 1).image.startswith(b"0001")


@pytest.mark.parametrize("size", ["lots", "-1G", "4 X"])
def test_a_limit_that_is_no_size_is_refused(size, monkeypatch):
    monkeypatch.setenv("EXPLORER_CACHE_SIZE", size)
    with pytest.raises(InputError, match="EXPLORER_CACHE_SIZE must be a size"):
        cache_limit.limit_bytes()
