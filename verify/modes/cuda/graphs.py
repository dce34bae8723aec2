"""Launches CUDA graphs with no GPU, for CUDA's runtime and for `torch.cuda.graph`. Torch's own ops are captured too."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from verify.modes import observation, overlap
from verify.modes.cuda import capture, streams
from verify.modes.cuda.capture import Graph
from verify.modes.memory.dry import makes_a_copy, shapes_from
from verify.modes.memory.torch_work import UNWRITTEN
from verify.torch_private import Op, OpMode, is_torch_own, name_of, tree_leaves, tree_map, written_by


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def as_they_are(tree: Any) -> Any:
    """A graph keeps addresses and sizes, whatever becomes of the tensors."""
    return tree_map(lambda leaf: leaf.detach() if isinstance(leaf, torch.Tensor) else leaf, tree)


def _unwritten_like(shaped: torch.Tensor) -> torch.Tensor:
    result = torch.empty_strided(shaped.shape, shaped.stride(), dtype=shaped.dtype)
    torch.empty(0, dtype=torch.uint8).set_(result.untyped_storage()).fill_(255)
    return result


def _rerun(op: Op, args: Any, kwargs: Any, results: list[torch.Tensor | None]) -> None:
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        for result, value in zip(results, _tensors(op(*args, **kwargs)), strict=True):
            if result is not None:
                result.copy_(value)


class _Capturing(OpMode):
    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        stream = streams.current().cuda_stream
        if not is_torch_own(op):
            return self.look_inside(op, args, kwargs)
        is_view = op.is_view and not makes_a_copy(op, args, kwargs)
        launches_nothing = is_view or torch.Tag.inplace_view in op.tags or name_of(op) in UNWRITTEN
        if launches_nothing or name_of(op) == "_unsafe_view" or not capture.capture_of(stream):
            return op(*args, **kwargs)
        shaped, written = shapes_from(op, args, kwargs), written_by(op, args, kwargs)
        if shaped is None and not written:
            raise observation.lack(f"{name_of(op)} reads values while a graph is captured, which is not emulated")
        if written and [x.shape for x in _tensors(shaped)] in ([], [x.shape for x in written]):
            result = None if shaped is None else written[0] if isinstance(shaped, torch.Tensor) else tuple(written)
        elif written and any(each.alias_info for each in op._schema.returns):
            raise observation.lack(f"{name_of(op)} resizes its result while a graph is captured, which is not emulated")
        else:
            result = tree_map(lambda x: _unwritten_like(x) if isinstance(x, torch.Tensor) else x, shaped)
        own = [None if any(x is each for each in written) else x.detach() for x in _tensors(result)]
        capture.keep(stream, functools.partial(_rerun, op, as_they_are(args), as_they_are(kwargs), own))
        return result


_watching_torch = contextlib.ExitStack()


def begin(stream: int) -> None:
    capture.begin(streams.canonical(stream))
    if len(capture.captures) == 1:
        _watching_torch.enter_context(_Capturing())


def end(stream: int) -> Graph:
    try:
        return capture.end(streams.canonical(stream))
    finally:
        if not capture.captures:
            _watching_torch.close()


@contextlib.contextmanager
def ending_captures() -> Iterator[None]:
    """A call that raises may leave one open."""
    try:
        yield
    finally:
        capture.captures.clear()
        _watching_torch.close()


def launch(graph: Graph, stream: int) -> None:
    if capture.keep(stream, lambda: launch(graph, streams.current().cuda_stream)):
        return
    seen, previous = observation.current(), 0
    with streams.ExternalStream(stream):
        for node in graph.in_order(latest_first=seen is not None and seen.conditions.schedule % 2 == 1):
            if previous not in graph.before[node]:
                overlap.interrupt()
            if work := graph.work[node]:
                work()
            previous = node


_by_handle: dict[int, Graph] = {}


def _kept(graph: Graph) -> int:
    _by_handle[handle := next(capture.unused_handles)] = graph
    return handle


def _graph(handle: int) -> Graph:
    if handle not in _by_handle:
        capture.reject("a graph is used that was never made, or has been destroyed")
    return _by_handle[handle]


def _set_work(handle: int, node: int, captured: int) -> None:
    """`captured` is a graph of one node. A node's handle is enough to find its graph, but not a copy of that."""
    graph = _graph(handle) if handle else next((each for each in _by_handle.values() if node in each.work), Graph())
    if node not in graph.work:
        capture.reject("a node is changed in a graph that does not have it")
    graph.work[node] = next(iter(_by_handle.pop(captured).work.values()), None)


def _depend(handle: int, earlier: int, later: int) -> None:
    graph = _graph(handle)
    if not {earlier, later} <= graph.work.keys():
        capture.reject("an edge names a node that its graph does not have")
    graph.before[later] |= {earlier}


def _update(handle: int, source: int, _: int) -> int:
    graph, new = _graph(handle), _graph(source)
    if fits := graph.topology() == new.topology():
        graph.work = dict(zip(graph.work, new.work.values(), strict=True))
    return fits


def _destroy(handle: int, *_: int) -> None:
    _by_handle.pop(handle, None)


# What emulator/include/kv/graph_api.h asks for. Each takes three numbers.
REQUESTS: dict[bytes, Callable[..., int | None]] = {
    b"begin capture": lambda stream, *_: begin(stream),
    b"end capture": lambda stream, *_: _kept(end(stream)),
    b"any captures": lambda *_: bool(capture.captures),
    b"new graph": lambda *_: _kept(Graph()),
    b"copy graph": lambda handle, *_: _kept(_graph(handle).copy()),
    b"launch graph": lambda handle, stream, _: launch(_graph(handle), stream),
    b"update graph": _update,
    b"destroy graph": _destroy,
    b"new node": lambda handle, *_: _graph(handle).add(None),
    b"node": lambda handle, place, _: [*_graph(handle).work, 0][min(place, len(_graph(handle).work))],
    b"set work": _set_work,
    b"depend": _depend,
}


class CUDAGraph:
    def __init__(self, keep_graph: bool = False) -> None:
        self._graph: Graph | None = None

    def capture_begin(self, pool: object = None, capture_error_mode: str = "global", **options: object) -> None:
        if self._graph is not None:
            raise RuntimeError("This CUDAGraph instance already owns a captured graph.")
        begin(streams.current().cuda_stream)

    def capture_end(self) -> None:
        self._graph = end(streams.current().cuda_stream)

    def replay(self) -> None:
        if self._graph is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        launch(self._graph, streams.current().cuda_stream)

    def reset(self) -> None:
        self._graph = None

    def instantiate(self) -> None:
        """A launch needs nothing more."""

    def pool(self) -> tuple[int, int]:
        return pool_handle()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise observation.lack(f"CUDAGraph.{name} is not emulated")


def pool_handle() -> tuple[int, int]:
    """Graphs never share memory here."""
    return 0, next(capture.unused_handles)


@contextlib.contextmanager
def capturing(
    cuda_graph: CUDAGraph, pool: object = None, stream: streams.Stream | None = None, *args: object, **options: object
) -> Iterator[None]:
    """`torch.cuda.graph`."""
    streams.synchronize()
    with stream or streams.Stream():
        cuda_graph.capture_begin()
        try:
            yield
        finally:
            cuda_graph.capture_end()
