import json
from dataclasses import replace

import pytest
from recorded import trial

from explorer.results.index import read_user_index, remember
from explorer.results.standing import Standing


def won(number, time_us, narrowed=False, **columns):
    extra = {"definition": "min_all", "narrowed": narrowed and {"digests": {"only": "now"}, "edited_at": 0}}
    row = trial(number, time_us=time_us, phase="runoff", source_digest="now", extra=json.dumps(extra))
    return Standing([replace(row, **columns)], [], None)


@pytest.mark.parametrize(
    ("held", "narrowed", "kept"),
    [({}, False, 2), ({}, True, 1), ({"source_digest": "older"}, True, 2), ({"cache_mode": "hot"}, True, 2)],
    ids=["a whole sweep", "a narrowed one", "after an edit", "in another cache mode"],
)
def test_a_slower_winner_replaces_all_but_a_time_that_still_holds(held, narrowed, kept):
    remember(won(1, 10.0, **held))
    remember(won(2, 20.0, narrowed))
    assert [best.params["number"] for best in read_user_index().configs] == [kept]


@pytest.mark.parametrize(("status", "kept"), [("wrong", 0), ("launch_error", 1)])
def test_a_wrong_result_on_another_gpu_withdraws_the_winner(status, kept):
    remember(won(1, 10.0))
    remember(None, [trial(1, device="Another GPU", status=status, source_digest="now")])
    assert len(read_user_index().configs) == kept
