"""The private torch names that the verifier stands on, in one place."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, _get_current_dispatch_mode_stack
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves, tree_map

__all__ = ["Op", "OpMode", "tree_leaves", "tree_map"]

Op = OpOverload
without_modes = _disable_current_modes
active_modes = _get_current_dispatch_mode_stack
without_function_modes, with_function_modes = torch._C.DisableTorchFunction, torch._C._EnableTorchFunction
SealedEvent = torch._C._CudaEventBase  # a type of C, whose methods nobody can replace
_OWN_NAMESPACES = ("aten", "prims", "prim", "profiler")
PICKLED_STORAGE = ("torch.storage", "_load_from_bytes")  # the function by which a pickle rebuilds a tensor's memory


class OpMode(TorchDispatchMode):
    """Sees each op below autograd, in backward passes too."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it means importing it, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not isinstance(func, OpOverload):
            self.unseen_call()
            return func(*args, **kwargs or {})
        return self.handle(func, tuple(args), dict(kwargs or {}))

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def unseen_call(self) -> None:
        """A higher-order op is about to run, whose own ops the mode will not see."""

    def look_inside(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run a custom op so that this mode sees the ops that it is made of."""
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if not tensors:
            return op(*args, **kwargs)
        on_gpu = any(tensor.get_device() >= 0 for tensor in tensors)
        key = torch._C.DispatchKey.CUDA if on_gpu else torch._C.DispatchKey.CPU
        with self:
            return op.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)


class WatchingMode(OpMode):
    """Leaves torch.compile at work, which any other mode switches off."""

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if {FakeTensor, FunctionalTensor}.intersection(types):  # torch is tracing, as `opcheck` does
            return func(*args, **kwargs or {})
        return super().__torch_dispatch__(func, types, args, kwargs)


@functools.cache
def name_of(op: Op) -> str:
    """`add` for aten.add.Tensor."""
    return op._schema.name.partition("::")[2]


def is_torch_own(op: Op) -> bool:
    return op.namespace in _OWN_NAMESPACES


@functools.cache
def _written_parameters(op: Op) -> list[tuple[int, str]]:
    parameters = enumerate(op._schema.arguments)
    return [
        (index, each.name) for index, each in parameters if each.alias_info is not None and each.alias_info.is_write
    ]


def written_by(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The tensors that an in-place or `out=` op writes."""
    written = [args[index] if index < len(args) else kwargs.get(name) for index, name in _written_parameters(op)]
    return [leaf for leaf in tree_leaves(written) if isinstance(leaf, torch.Tensor)] if written else []


@functools.cache
def functional_variant(op: Op) -> Op | None:
    """The op that returns what this one writes. None if there is none, or if it both writes and returns."""
    if not (written := _written_parameters(op)):
        return op
    if len(written) != len(op._schema.returns):
        return None

    def parameters(each: Op) -> list[tuple[str, str]]:
        return [(parameter.name, str(parameter.type)) for parameter in each._schema.arguments if not parameter.is_out]

    packet = getattr(torch.ops.aten, name_of(op).removesuffix("_"), None)
    others = (getattr(packet, overload) for overload in packet.overloads()) if packet else ()
    return next(
        (other for other in others if not other._schema.is_mutable and parameters(other) == parameters(op)), None
    )


@functools.cache
def spelling_of_a_primitive(op: Op) -> Callable[..., Any] | None:
    """Torch's decompositions end in primitives, each of which stands for an op of aten."""
    return getattr(op, "impl_aten", None) if op.namespace == "prims" else None


def is_sole_owner(tensor: torch.Tensor) -> bool:
    """Whether no other tensor shares its memory."""
    return torch._C._storage_Use_Count(tensor.untyped_storage()._cdata) <= 2  # the other is the storage's own object


def out_keywords(op: Op) -> list[str]:
    return [parameter.name for parameter in op._schema.arguments if parameter.is_out]


def takes_device(op: Op) -> bool:
    return any(parameter.name == "device" and parameter.kwarg_only for parameter in op._schema.arguments)


def decomposition_of(op: Op) -> Callable[..., Any] | None:
    """Torch's own spelling of an op in simpler ones."""
    if op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        return op.decompose
    return decomposition_table.get(op)


def named_leaves(tree: Any, root: str) -> dict[str, Any]:
    """The leaves of nested tuples, lists and dicts, each under the expression that reaches it: `out[0]`."""
    # A named tuple of torch's and a plain tuple of the kernel's must name their leaves alike.
    if isinstance(tree, tuple | list):
        return {k: v for index, part in enumerate(tree) for k, v in named_leaves(part, f"{root}[{index}]").items()}
    if isinstance(tree, dict):
        return {k: v for key, part in tree.items() for k, v in named_leaves(part, f"{root}[{key!r}]").items()}
    return {root + keystr(path): leaf for path, leaf in tree_flatten_with_path(tree)[0]}


@contextlib.contextmanager
def before_compiled_calls(listener: Callable[[], None]) -> Iterator[None]:
    """`listener` is called as a function that torch.compile has wrapped is entered."""
    frames = sys.modules["torch._dynamo.eval_frame"]
    original = frames._callback_from_stance

    def hearing(callback: Any) -> Any:
        if callback:
            listener()
        return original(callback)

    with mock.patch.object(frames, "_callback_from_stance", hearing):
        yield


@contextlib.contextmanager
def around_compiles(start: Callable[[Any], None], end: Callable[[Any], None]) -> Iterator[None]:
    handler = torch._dynamo.callback_handler
    handler.register_start_callback(start)
    handler.register_end_callback(end)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # torch.compiler.reset() has removed them
            handler.remove_start_callback(start)
            handler.remove_end_callback(end)


def instead_of_spawning(action: Callable[[], object]) -> contextlib.AbstractContextManager[Any]:
    """In the place of `torch.multiprocessing.spawn`."""
    return mock.patch.object(sys.modules["torch.multiprocessing.spawn"], "start_processes", lambda *_, **__: action())


def keep_gpu_busy(cycles: int) -> None:
    torch.cuda._sleep(cycles)


def is_custom_node(node: object) -> bool:
    """Whether a node of an autograd graph is somebody's own backward, in Python or C++."""
    return type(node).__name__ == "CppFunction" or isinstance(node, torch.autograd.function.BackwardCFunction)


def slow_imports() -> tuple[str, ...]:
    """Those parts of torch that this process has needed, take seconds to import, and leave CUDA untouched."""
    return tuple(name for name in ("torch._dynamo",) if name in sys.modules)  # any op on the meta device imports it


def preload() -> None:
    """Import what torch would otherwise import in the middle of each worker's first case."""
    import torch.fx.experimental.symbolic_shapes
    import torch.nn.attention  # noqa: F401


def compiling_in_this_process() -> contextlib.AbstractContextManager[None]:
    """For torch.compile, whose pool takes longer to start than it saves."""
    from torch._inductor import config

    return config.patch(compile_threads=1)


def global_module_hooks() -> list[dict[Any, Any]]:
    """The hooks that run around every nn.Module."""
    held = vars(torch.nn.modules.module)
    return [hooks for name, hooks in held.items() if name.startswith("_global_") and isinstance(hooks, dict)]


def is_torch_check(frame: FrameType) -> bool:
    return frame.f_code is torch._check_with.__code__


def calls_a_users_op(frame: FrameType) -> bool:
    """Whether this is where torch hands well-formed arguments to an op that is not its own."""
    op = frame.f_locals.get("self") if frame.f_globals is vars(torch._ops) else None
    if not isinstance(op, OpOverload | torch._ops.OpOverloadPacket):
        return False
    name = op._schema.name if isinstance(op, OpOverload) else op._qualified_op_name
    try:
        torch._C._jit_resolve_packet(name, *frame.f_locals["args"], **frame.f_locals["kwargs"])
    except (RuntimeError, KeyError):
        return False
    return name.partition("::")[0] not in _OWN_NAMESPACES


@functools.cache
def parameter_names(op: Op) -> list[str]:
    return [parameter.name for parameter in op._schema.arguments]


@functools.cache
def _defaults(op: Op) -> dict[str, Any]:
    return {each.name: each.default_value for each in op._schema.arguments if each.has_default_value()}


def arguments_by_name(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Defaults included."""
    return _defaults(op) | dict(zip(parameter_names(op), args, strict=False)) | kwargs


def returns_a_tensor(op: Op) -> bool:
    return [str(each.type) for each in op._schema.returns] == ["Tensor"]


def is_functional_pair(op: Op) -> bool:
    """Whether it returns two tensors and writes to none."""
    return len(op._schema.returns) == 2 and not op._schema.is_mutable


def version_of(tensor: torch.Tensor) -> int:
    """It rises whenever one of torch's ops writes to the tensor or to a view of it."""
    return tensor._version


def pass_for_a_parameter(tensor: torch.Tensor) -> None:
    """`isinstance` then takes it for one, and it stays the same tensor in the same memory."""
    vars(tensor)["_is_param"] = True


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """No mode sees the ops within."""
    with without_function_modes(), torch._C._DisableTorchDispatch():
        yield


def keeping_versions(tensors: list[torch.Tensor]) -> contextlib.AbstractContextManager[None]:
    """Autograd does not learn of what is written to them within."""
    return torch.autograd._unsafe_preserve_version_counter(tuple(tensors))


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


@functools.cache
def runs_on_cuda_in_cpp(op: Op) -> bool:
    """An op that is defined in Python says where, in the dispatcher's table."""
    rows = [row for row in torch._C._dispatch_dump(op.name()).splitlines() if row.startswith("CUDA")]
    return any(".py" not in row and "/dev/null" not in row for row in rows)


def set_parameter(module: torch.nn.Module, name: str, tensor: torch.Tensor) -> None:
    """Any tensor, which keeps its place in the graph."""
    path, _, own = name.rpartition(".")
    module.get_submodule(path)._parameters[own] = tensor  # type: ignore[assignment]


def every_parameter(module: torch.nn.Module) -> dict[str, torch.Tensor | None]:
    """Those that are registered as None too, such as a bias that a layer was made without."""
    parts = module.named_modules()
    return {f"{path}.{name}".lstrip("."): x for path, part in parts for name, x in part._parameters.items()}


def stop_allocating_to(pool: Any) -> None:
    """The pool of a graph whose capture has failed."""
    torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
