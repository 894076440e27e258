from dataclasses import replace

import pytest
from recorded import trial

from explorer.results.index import read_user_index, remember
from explorer.results.standing import Standing


def won(number, time_us, **columns):
    row = trial(number, time_us=time_us, phase="runoff", source_digest="now", extra='{"definition": "min_all"}')
    return Standing([replace(row, **columns)], [], None)


@pytest.mark.parametrize(
    ("held", "spared", "kept"),
    [
        ({}, [], 2),
        ({}, ["now"], 1),
        ({"source_digest": "older"}, ["now"], 2),
        ({"cache_mode": "hot"}, ["now"], 2),
    ],
    ids=["a whole sweep", "a narrowed one", "after an edit", "in another cache mode"],
)
def test_a_slower_winner_replaces_all_but_a_time_that_still_holds(held, spared, kept):
    remember(won(1, 10.0, **held))
    remember(won(2, 20.0), spared)
    assert [best.params["number"] for best in read_user_index().configs] == [kept]
