"""Keeps a call in order with work on other streams."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from explorer.backends.cuda.driver import api, checked

_EXTERNAL = 1  # With this flag, a graph waits for an event or records it at each replay.


class StreamTurns:
    """Calls run one after the other, in the order that they were queued or their graphs replayed, on any streams."""

    def __init__(self, resources: ExitStack) -> None:
        self._ended, self._ended_in_graph = _event(resources), _event(resources)
        self._graph = 0

    def take(self, stream: int, queue: Callable[[], object]) -> None:
        cu, graph = api(), capture_of(stream)
        if graph and graph == self._graph:  # The graph's last call may be on another of its branches.
            checked(cu.cuStreamWaitEvent(stream, self._ended_in_graph, 0))
        checked(cu.cuStreamWaitEvent(stream, self._ended, _EXTERNAL if graph else 0))
        try:
            queue()
        finally:
            cu.cuEventRecordWithFlags(self._ended, stream, _EXTERNAL if graph else 0)
        if graph:
            checked(cu.cuEventRecord(self._ended_in_graph, stream))
            self._graph = graph


class DefaultStreamBridge:
    """A launcher may use the default stream even if it is given another, so the two are joined around it."""

    def __init__(self, resources: ExitStack) -> None:
        self._event = _event(resources)

    def join(self, first: int, then: int) -> None:
        checked(api().cuEventRecord(self._event, first))
        checked(api().cuStreamWaitEvent(then, self._event, 0))


def capture_of(stream: int) -> int:
    """The id of the graph that the stream is capturing, or 0."""
    if not (stream and checked(api().cuStreamIsCapturing(stream))):
        return 0
    return int(_capture_info(stream)[2])


def last_captured(stream: int) -> list[int]:
    """The nodes that the next captured work will follow."""
    return list(map(int, _capture_info(stream)[4]))


def _capture_info(stream: int) -> Any:
    checked(returned := api().cuStreamGetCaptureInfo(stream))
    return returned


def _event(resources: ExitStack) -> Any:
    event = checked(api().cuEventCreate(api().CUevent_flags.CU_EVENT_DISABLE_TIMING))
    resources.callback(api().cuEventDestroy, event)
    return event
