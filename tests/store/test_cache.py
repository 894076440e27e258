import os
from pathlib import Path

import pytest

from explorer.build import cache_limit
from explorer.build.cache import cache_key, kept
from explorer.errors import InputError


class Counting:
    builds = 0


def build(counter, name):
    def make():
        counter.builds += 1
        return f"{name:04}".encode() * 5000

    return kept(cache_key(name), make)


@pytest.fixture(autouse=True)
def own_cache(monkeypatch):
    monkeypatch.setenv("EXPLORER_CACHE", "cache")


@pytest.mark.parametrize("damage", [lambda _: b"", lambda good: good[:-1], lambda good: good[:-1] + b"?"])
def test_a_damaged_binary_is_built_again(damage):
    counter = Counting()
    good = build(counter, 1)
    (entry,) = Path("cache/binaries").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert build(counter, 1) == build(counter, 1) == good and counter.builds == 2


def test_the_cache_stays_under_its_limit_and_keeps_what_is_in_use(monkeypatch):
    monkeypatch.setenv("EXPLORER_CACHE_SIZE", "1 MiB")
    for name in ("mine/notes.txt", "bundles/old/x.pt", "bundles/running/x.pt"):
        Path("cache", name).parent.mkdir(parents=True)
        Path("cache", name).touch()
    for name in ("mine/notes.txt", "mine", "bundles/old/x.pt", "bundles/old"):
        os.utime(Path("cache", name), (0, 0))
    counter = Counting()
    for number in range(1, 200):
        build(counter, number), build(counter, 0)
        assert sum(path.stat().st_size for path in Path("cache/binaries").iterdir()) <= 1 << 20
    assert counter.builds == 200 and len(list(Path("cache/binaries").iterdir())) > 35
    assert Path("cache/mine/notes.txt").exists() and [path.name for path in Path("cache/bundles").iterdir()] == [
        "running"
    ]


def test_a_cache_that_cannot_be_written_only_costs_time():
    Path("cache").touch()
    assert build(Counting(), 1).startswith(b"0001")


@pytest.mark.parametrize("size", ["lots", "-1G", "4 X"])
def test_a_limit_that_is_no_size_is_refused(size, monkeypatch):
    monkeypatch.setenv("EXPLORER_CACHE_SIZE", size)
    with pytest.raises(InputError, match="EXPLORER_CACHE_SIZE must be a size"):
        cache_limit.limit_bytes()
