"""A vote among configs needs a sample that the results so far have not steered."""

from explorer.model.space import Space
from explorer.search.study import Search


def proposals(favourite, unsteered):
    search, asked = (
        Search(Space({"only": {"a": range(8), "b": range(8)}}, lambda config: None), unsteered=unsteered),
        [],
    )
    for _ in range(16):
        asked += search.ask(1)
        search.tell(asked[-1], 1.0 if asked[-1].params["a"] % 2 == favourite else None)
    return asked


def test_the_first_proposals_do_not_depend_on_any_result():
    assert proposals(0, unsteered=16) == proposals(1, unsteered=16)
    assert proposals(0, unsteered=0) != proposals(1, unsteered=0)
