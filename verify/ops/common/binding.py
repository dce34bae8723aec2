"""Makes torch operators, with autograd and shape rules, of a backend's launchers."""

from __future__ import annotations

import copy
import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from verify.modes.device import device_name
from verify.ops.common import dispatch
from verify.ops.common.replay import Watch, replayed
from verify.ops.common.typed import typed

Function = Callable[..., Any]

_PLAIN = frozenset((torch.Tensor, torch.nn.Parameter))


@dataclass(frozen=True, eq=False)
class Primitive:
    """One operator, as `torch.ops.<package>.<name>`. Its arguments are all positional and have no defaults."""

    schema: str  # "relu(Tensor x) -> Tensor"
    allocate: Function  # (*args) -> empty outputs. Validates, and is also the rule for fake tensors
    launch: Function  # (backend, outputs, *args), with the tensors' device current
    save: Function | None = None  # (ctx, outputs, *args)
    backward: Function | None = None  # (backend, ctx, *upstream) -> one gradient an argument. None: it raises

    @property
    def name(self) -> str:
        return self.schema.partition("(")[0]

    @property
    def types(self) -> list[str]:
        """Of its arguments, as the schema spells them."""
        return [text.split()[0] for text in self.schema.partition("(")[2].partition("->")[0].split(",")]

    @property
    def tensor_positions(self) -> list[int]:
        return [position for position, kind in enumerate(self.types) if kind.startswith("Tensor")]


class Backend:
    """The ops of one kernel package. `find(op, name)` returns a launcher, and is asked at its first launch."""

    turns_float32 = False  # its large float32 products want each row of b to be contiguous
    sweeps_only_long = False  # attention's two backward kernels beat its single sweep on short or few sequences
    least_split = 128  # tokens of a sequence that are worth a team of their own in paged attention
    busy_splits = 1056  # such teams over all sequences and KV heads: eight warps for each multiprocessor of a large GPU
    most_splits = 1320  # as many as it has shared memory for

    def __init__(self, package: str, find: Callable[[str, str], Function]) -> None:
        self.package = package
        self.launcher = functools.cache(find)
        self._library = torch.library.Library(package, "FRAGMENT")
        self._calls: dict[Primitive, Function] = {}

    def bind(self, op: str) -> Function:
        """The public function of `verify/ops/<op>.py`."""
        module = importlib.import_module(f"verify.ops.{op}")
        # A cached compiled graph names the backward operators without ever tracing them, so all must exist.
        for value in vars(module).values():
            if isinstance(value, Primitive):
                self.operator(value)
        function = module.bind(self)
        # torch.compile counts recompilations by code object, which the backends would otherwise share.
        function.__code__ = function.__code__.replace()
        public = typed(op, function)
        public.__module__, public.__qualname__ = self.package, op
        return public

    def operator(self, primitive: Primitive) -> Function:
        """The differentiable call of `primitive` on this backend."""
        if primitive not in self._calls:
            self._calls[primitive] = self._register(primitive)
        return self._calls[primitive]

    def _register(self, primitive: Primitive) -> Function:
        name, allocate, launch = primitive.name, primitive.allocate, primitive.launch
        self._library.define(primitive.schema, tags=(torch.Tag.pt2_compliant_tag,))
        operator = getattr(getattr(torch.ops, self.package), name).default

        def run(*args: Any) -> Any:
            outputs = allocate(*args)
            launch(self, outputs, *args)
            return outputs

        def run_watched(watch: Watch, *args: Any) -> Any:
            backend: Any = copy.copy(self)
            backend.launcher = lambda op, name: watch(self.launcher(op, name))
            outputs = allocate(*args)
            launch(backend, outputs, *args)
            return outputs

        def run_on_device(*args: Any) -> Any:
            device = _common_device(args)
            if device.type != device_name():
                raise RuntimeError(f"{self.package}.{name} runs on {device_name()} here, but got a tensor on {device}")
            with torch.cuda.device(device.index if device.type == "cuda" else -1):
                return run(*args)

        def shapes_only(*args: Any) -> Any:
            _common_device(args)
            return allocate(*args)

        redispatch = functools.partial(dispatch.below_autograd, operator)
        recorded = self._differentiable(primitive, redispatch)

        def record(*args: Any) -> Any:
            wanted = torch.is_grad_enabled() and any(isinstance(x, torch.Tensor) and x.requires_grad for x in args)
            return recorded(*args) if wanted or dispatch.carries_tangents() else redispatch(*args)

        self._library.impl(name, run_on_device, "CompositeExplicitAutograd")
        self._library.impl(name, record, "Autograd")
        torch.library.register_fake(operator, shapes_only, lib=self._library)
        quick = replayed(primitive.types, run, run_watched)
        return _shortcut(operator, primitive.tensor_positions, quick, self._differentiable(primitive, quick))

    def _differentiable(self, primitive: Primitive, run: Function) -> Function:
        def forward(ctx: Any, *args: Any) -> Any:
            outputs = run(*args)
            if primitive.save:
                primitive.save(ctx, outputs, *args)
            return outputs

        def backward(ctx: Any, *upstream: torch.Tensor) -> Any:
            if primitive.backward is None:
                raise NotImplementedError(f"{self.package}.{primitive.name} has no derivative")
            return primitive.backward(self, ctx, *upstream)

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type(primitive.name.title().replace("_", ""), (torch.autograd.Function,), methods)
        return function.apply


def _shortcut(operator: Function, positions: list[int], run: Function, recorded: Function) -> Function:
    """Skips the dispatcher, which costs as much as a launch, where it would do nothing but call `run`."""

    def call(*args: Any) -> Any:
        if is_dynamo_compiling() or dispatch.intercepted():
            return operator(*args)
        wants_gradient, gpu = False, None
        for position in positions:
            x = args[position]
            if x is None:
                continue
            if type(x) not in _PLAIN or x.is_neg():
                return operator(*args)
            if x.is_cuda:
                if gpu is None:
                    gpu = dispatch.current_gpu()
                if x.get_device() != gpu:
                    return operator(*args)
            elif not x.is_cpu or device_name() != "cpu":
                return operator(*args)
            if x.requires_grad:
                wants_gradient = True
        return recorded(*args) if wants_gradient and torch.is_grad_enabled() else run(*args)

    return call


def _common_device(args: tuple[Any, ...]) -> torch.device:
    first, *others = (x.device for x in args if isinstance(x, torch.Tensor))
    for other in others:
        if other != first:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but found at least two devices, {first} and {other}!"
            )
    return first
