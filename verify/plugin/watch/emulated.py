"""A test with no GPU: each launch is checked by the emulators, within a budget for the whole test."""

import contextlib
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import torch

from verify.model.failure import Failure
from verify.model.symptoms import Symptom
from verify.modes import compiled, observation
from verify.modes.cuda import residence, streams
from verify.modes.memory import torch_work
from verify.modes.memory.allocations import UNWRITTEN
from verify.plugin.watch import cost, draws, half_ops
from verify.plugin.watch.base import Watch, poison
from verify.plugin.watch.known import KnownTensors, has_memory
from verify.torch_private import Op, instead_of_spawning, name_of, tree_leaves, written_by

_KNOWN = KnownTensors()  # a fixture's tensors outlive a test


class Stopped(BaseException):
    """The test cannot be judged here. Code that catches every Exception must not go on."""


@dataclass
class Emulated(Watch):
    test_file: str = ""
    budget: float = 0.0  # in nominal seconds
    _inputs: streams.Work | None = None  # what was queued before the call under way
    _blank: weakref.WeakSet[Any] = field(default_factory=weakref.WeakSet)  # storages from `empty`
    _writers: weakref.WeakKeyDictionary[Any, streams.Work] = field(default_factory=weakref.WeakKeyDictionary)

    def _too_dear(self) -> str:
        return f"too dear to emulate: over the {self.budget:g} s of --verify-budget"

    def _stop(self, why: str) -> NoReturn:
        self.why_skipped = self.why_skipped or why
        raise Stopped(self.why_skipped)

    def _use(self, tensors: list[torch.Tensor], stream: int) -> None:
        if not self._writers:
            return
        for tensor in tensors:
            if (work := self._writers.get(tensor.untyped_storage())) and not streams.has_waited(stream, work):
                message = f"the result of {work.name} is used on another stream, which has not waited for it"
                observation.report(Failure(Symptom.WRONG_STREAM, message, work.where))

    def _charge(self, name: str, args: tuple[Any, ...]) -> None:
        if (elements := cost.elements_of(name, args)) * cost.A_WHOLE_TEST > self.budget:
            self._stop(f"{self._too_dear()}, with a tensor of {elements:,} elements")
        self.cost += cost.cost_of(name, args, elements)
        if self.partial or self.cost > self.budget:
            self._stop(self._too_dear())

    def result_of(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = name_of(op)
        torch_work.note(op)
        self._charge(name, () if op.is_view else args)
        for tensor in (written := list(filter(has_memory, written_by(op, args, kwargs)))):
            self._blank.discard(tensor.untyped_storage())
        tensors = list(filter(has_memory, tree_leaves(args)))
        is_on_the_gpu = residence.is_for_the_gpu or bool(self._inputs) or any(map(residence.is_on_the_gpu, tensors))
        if not op.is_view and name not in UNWRITTEN:
            self._use(tensors, streams.current().cuda_stream)
        try:
            run = draws.as_on_a_gpu if name in draws.DRAWS and is_on_the_gpu else half_ops.result_of
            result = run(op, args, kwargs)
        except NotImplementedError:
            self._stop(f"needs a GPU: torch cannot run {name} on the CPU with these arguments")
        for tensor in filter(has_memory, result if isinstance(result, list | tuple) else [result]):
            if op.is_view:
                _KNOWN.add_view(tensor, args[0], self.test_file)
                continue
            _KNOWN.add(tensor)
            if is_on_the_gpu and not written:
                residence.note_on_the_gpu(tensor)
            if name in UNWRITTEN:
                poison(tensor)
                self._blank.add(tensor.untyped_storage())
        return result

    @contextlib.contextmanager
    def calling(self, arguments: Mapping[str, Any]) -> Iterator[None]:
        outer = self.arguments, self._inputs
        handed = ((name, leaf) for name, value in arguments.items() for leaf in tree_leaves(value) if has_memory(leaf))
        self.arguments = [(name, _KNOWN.reach_of(tensor)) for name, tensor in handed]
        self._inputs = streams.note_work(streams.current().cuda_stream, "", "")
        try:
            yield
        finally:
            self.arguments, self._inputs = outer

    def launching(self, kernel: str, stream: int, where: str) -> None:
        self.conditions = replace(self.conditions, budget=max(self.budget - self.cost, 1e-3))
        if self._inputs and not streams.has_waited(stream, self._inputs):
            message = f"{kernel} runs on {streams.words_for(stream)}, not on torch's current stream"
            observation.report(Failure(Symptom.WRONG_STREAM, message, where))
            return
        self._use([tensor for _, tensor in self.arguments], stream)
        work = streams.note_work(stream, kernel, where)
        for storage in (tensor.untyped_storage() for _, tensor in self.arguments):
            if storage in self._blank:  # so this launch is the one to write it
                self._blank.discard(storage)
                self._writers[storage] = work

    def other_tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        handed = {tensor.untyped_storage().data_ptr() for _, tensor in self.arguments}
        return (each for each in _KNOWN.latest() if each[1].untyped_storage().data_ptr() not in handed)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        observation.lacked.clear()
        spawning = instead_of_spawning(lambda: self._stop("needs a GPU: the processes that it starts would find none"))
        with compiled.switched_off(), spawning, super().running():
            yield

    def close(self) -> None:
        if observation.lacked:
            self.why_skipped = self.why_skipped or f"needs a GPU: {observation.lacked[0]}"
        elif self.partial:
            self.why_skipped = self.why_skipped or self._too_dear()
        observation.lacked.clear()
