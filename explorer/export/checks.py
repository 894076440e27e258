"""Finds whether running code is working out the arguments of a `require` or a `prefer`. Whichever way the conditions in
there go, the plan goes on in the same state, so its paths add up where they would otherwise multiply."""

import dis
from collections.abc import Hashable
from functools import cache
from itertools import pairwise
from types import CodeType, FrameType

_CHECKS = ("require", "prefer")


def enclosing_check(frame: FrameType | None, outermost: CodeType) -> Hashable | None:
    """Something that stays equal for as long as the same check is being worked out."""
    found = None
    while frame and frame.f_code is not outermost:
        if check := _checks_in(frame.f_code).get(frame.f_lasti):
            found = frame, check
        frame = frame.f_back
    return found


@cache
def _checks_in(code: CodeType) -> dict[int, tuple[int, int]]:
    """For each byte of the code that belongs to a check, where in the source that check starts."""
    starts, ends = {}, {}
    instructions = list(dis.get_instructions(code))
    for each in instructions:
        if each.positions and None not in each.positions:
            line, last_line, column, last_column = each.positions
            starts[each.offset], ends[each.offset] = (line or 0, column or 0), (last_line or 0, last_column or 0)
    placed = [each for each in instructions if each.offset in starts]
    named = {starts[each.offset] for each in placed if each.opname == "LOAD_GLOBAL" and each.argval in _CHECKS}
    # A call's cache entries follow it, and a frame may report one of those as its place.
    after = dict(
        zip([each.offset for each in instructions], [*(each.offset for each in instructions[1:]), 0], strict=True)
    )
    statements = [one for one, following in pairwise(placed) if following.opname == "POP_TOP"]
    found: dict[int, tuple[int, int]] = {}
    for call in (each for each in statements if each.opname.startswith("CALL") and starts[each.offset] in named):
        start, end = starts[call.offset], ends[call.offset]
        inside = [each for each in placed if start <= starts[each.offset] and ends[each.offset] <= end]
        if not any(each.opname.startswith("STORE") for each in inside):
            found |= {offset: start for each in inside for offset in range(each.offset, after[each.offset])}
    return found
