"""CUDA graphs with no GPU: what is queued on a stream that captures is kept, and is done when its graph is launched.

Graphs and their nodes are known by a number, as streams and events are.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NoReturn

from verify.model.failure import Failure
from verify.model.symptoms import Symptom
from verify.modes import observation
from verify.modes.observation import KernelFault

Work = Callable[[], object]  # it runs on the current stream

unused_handles = itertools.count(1 << 32)


def reject(reason: str) -> NoReturn:
    failure = Failure(Symptom.FAILED_CALL, f"a CUDA call fails: {reason}")
    observation.report(failure)  # as well, since the caller may catch every exception
    raise KernelFault(failure)


@dataclass
class Graph:
    work: dict[int, Work | None] = field(default_factory=dict)  # by node, in the order that they were added
    before: dict[int, frozenset[int]] = field(default_factory=dict)  # the nodes that each depends on

    def add(self, work: Work | None, before: frozenset[int] = frozenset()) -> int:
        node = next(unused_handles)
        self.work[node], self.before[node] = work, before
        return node

    def copy(self) -> Graph:
        return Graph(dict(self.work), dict(self.before))

    def topology(self) -> list[set[int]]:
        places = {node: place for place, node in enumerate(self.work)}
        return [{places[other] for other in before} for before in self.before.values()]

    def in_order(self, latest_first: bool) -> Iterator[int]:
        """Nodes that do not depend on each other may run in either order."""
        waiting, done = list(reversed(self.work) if latest_first else self.work), set[int]()
        while waiting:
            node = next((each for each in waiting if self.before[each] <= done), None)
            if node is None:
                reject("a graph has a cycle")
            waiting.remove(node)
            done.add(node)
            yield node


@dataclass
class Capture:
    origin: int  # the stream that began it
    graph: Graph = field(default_factory=Graph)
    # For each stream and event that takes part, the nodes that whatever follows it depends on.
    latest: dict[int, frozenset[int]] = field(default_factory=dict)


captures: list[Capture] = []


def capture_of(handle: int) -> Capture | None:
    return next((capture for capture in captures if handle in capture.latest), None)


def begin(stream: int) -> None:
    if stream == 0:
        reject("the default stream cannot be captured in a graph")
    if capture_of(stream):
        reject("a stream is captured twice")
    captures.append(Capture(stream, latest={stream: frozenset()}))


def end(stream: int) -> Graph:
    capture = capture_of(stream)
    if capture is None or capture.origin != stream:
        reject("a capture is ended on a stream that did not begin one")
    captures.remove(capture)
    graph = capture.graph
    if set(graph.work).difference(capture.latest[stream], *graph.before.values()):
        reject("a capture ends while another stream has work that it has not waited for")
    return graph


def keep(stream: int, work: Work) -> bool:
    """Whether the stream captures, so that the work is not to be done now."""
    if capture := capture_of(stream):
        capture.latest[stream] = frozenset([capture.graph.add(work, capture.latest[stream])])
    return capture is not None


def forget(event: int) -> None:
    if capture := capture_of(event):
        del capture.latest[event]


def join(waiter: int, awaited: int) -> bool:
    """Whether the wait is an edge of a graph. The waiter then takes part in that capture."""
    own, other = capture_of(waiter), capture_of(awaited)
    if own and own is not other:
        raise observation.lack("a stream that captures a graph waits for work outside it, which is not emulated")
    if other:
        other.latest[waiter] = other.latest.get(waiter, frozenset()) | other.latest[awaited]
    return other is not None
