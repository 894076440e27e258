"""The contract that every sampler keeps."""

import random

import pytest

from explorer.errors import InputError
from explorer.model.config import Config
from explorer.model.space import Space
from explorer.search.samplers import SAMPLERS
from explorer.search.study import Search

pytestmark = pytest.mark.parametrize("sampler", SAMPLERS)

SMALL = Space(
    {"tiled": {"block": [64, 32, 128, 256], "unroll": [1, 2, 4], "kind": ["float", "double"]}, "plain": {}},
    lambda config: "too big" if config.params.get("block", 0) * config.params.get("unroll", 0) > 256 else None,
    [Config("tiled", {"block": 256, "unroll": 2, "kind": "float"}), Config("plain", {})],
)
TWELVE_BY_TEN = {"wide": {f"p{number}": list(range(10)) for number in range(12)}}


def test_every_legal_config_comes_once_whatever_the_order_of_answers(sampler, capfd, recwarn):
    search, rng, pending, seen = Search(SMALL, sampler=sampler), random.Random(0), [], []
    while pending := pending + search.ask(rng.randint(1, 4)):
        seen.append(pending.pop(rng.randrange(len(pending))))
        search.tell(seen[-1], rng.choice([None, 1.0, rng.uniform(1, 9)]))
    assert sorted(map(str, seen)) == sorted(map(str, SMALL.legal_configs()))
    assert capfd.readouterr() == ("", "") and not recwarn.list


def test_usable_hints_come_first_and_then_the_defaults(sampler):
    hint = Config("tiled", {"block": 32, "unroll": 4, "kind": "double"})
    unusable = [hint.replace("block", 256), hint.replace("block", 7), Config("gone", {})]
    asked = Search(SMALL, sampler=sampler, hints=[*unusable, hint, hint]).ask(3)
    assert asked == [hint, Config("plain", {}), Config("tiled", {"block": 64, "unroll": 2, "kind": "float"})]


def test_recalled_configs_are_not_asked_for(sampler):
    search = Search(SMALL, sampler=sampler)
    left, *recalled = SMALL.legal_configs()
    for config in [*recalled, recalled[0], Config("gone", {})]:
        search.recall(config, 2.0 if config.params.get("unroll") == 1 else None)
    assert search.ask(5) == [left]
    assert search.ask(5) == []


def test_a_huge_space_is_not_listed(sampler):
    looked_at = []
    search = Search(Space(TWELVE_BY_TEN, looked_at.append), sampler=sampler)
    for _ in range(5):
        for config in search.ask(4):
            search.tell(config, 1.0 + sum(config.params.values()))
    assert 20 <= len(looked_at) < 5000


def test_a_huge_space_where_almost_nothing_is_legal(sampler):
    default = Config("wide", dict.fromkeys(TWELVE_BY_TEN["wide"], 0))
    space = Space(TWELVE_BY_TEN, lambda config: "too big" if sum(config.params.values()) > 4 else None, [default])
    search, seen = Search(space, sampler=sampler), set()
    for _ in range(5):
        for config in search.ask(4):
            seen.add(config)
            search.tell(config, 1.0 + config.params["p3"])
    assert len(seen) == 20 and all(map(space.is_legal, seen))


def test_a_space_with_nothing_legal_is_exhausted_at_once(sampler):
    assert Search(Space(SMALL.variants, lambda config: "no", SMALL.defaults), sampler=sampler).ask(3) == []


def test_the_seed_decides_the_order(sampler):
    def order(seed):
        return Search(Space(TWELVE_BY_TEN, lambda config: None), sampler=sampler, seed=seed).ask(6)

    assert order(-1) == order(-1) != order(2)


def test_a_misspelt_sampler_gets_the_nearest_name(sampler):
    with pytest.raises(InputError, match=f"did you mean '{sampler}'"):
        Search(SMALL, sampler=sampler + "x")
