"""`kernel[grid](...)` with no GPU."""

import contextlib
import json
import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from verify.model.failure import Failure
from verify.model.paths import Way
from verify.model.symptoms import Symptom
from verify.modes import observation, overlap, paths
from verify.modes.device import emulated_card
from verify.modes.observation import CannotEmulate, KernelFault
from verify.modes.triton import adapter, compiler, formats, grid, ir, limits, record, tensors
from verify.modes.triton.adapter import Call
from verify.modes.triton.binary import Binary
from verify.modes.triton.dependent import Predecessor
from verify.modes.triton.formats import Array
from verify.modes.triton.machine import Run
from verify.modes.triton.memory import Memory
from verify.modes.triton.program import Program

_KEPT = 1500  # programs; a kernel that recompiles for every size must not fill memory
_LAUNCH_COST = 2e-4
_programs: OrderedDict[Hashable, Program] = OrderedDict()


@contextlib.contextmanager
def _our_errors(kernel: Any) -> Iterator[None]:
    """A failure of the emulator says nothing about the kernel."""
    try:
        yield
    except (KernelFault, CannotEmulate, MemoryError):
        raise
    except Exception as error:
        raise CannotEmulate(f"{kernel.__name__}, on which the emulator failed with {error!r}") from error


@contextlib.contextmanager
def _tritons_errors(kernel: Any) -> Iterator[None]:
    try:
        yield
    except (KernelFault, CannotEmulate, MemoryError):
        raise
    except (OSError, AttributeError, ImportError) as error:  # a full disk, or a Triton that we do not know
        raise CannotEmulate(f"{kernel.__name__}, because the compiler could not be run: {error!r}") from error
    except Exception as error:
        raise compiler.launch_failure(kernel, error) from error


def _compiled(call: Call) -> Program:
    kinds = tuple(compiler.identity(*kind) for kind in call.kinds)
    key = (call.kernel.cache_key, call.kernel.fn.__code__.co_filename, kinds, str(call.options), emulated_card().arch)
    if key not in _programs:
        facts, _, text = compiler.on_disk(call, call.generic_ir, exact=False).partition("\n")
        with _our_errors(call.kernel):
            fuse = call.options.get("enable_fp_fusion") is not False
            _programs[key] = Program(ir.parse(text, adapter.LIBRARY), fuse, *json.loads(facts))
        if len(_programs) > _KEPT:
            _programs.popitem(last=False)
    _programs.move_to_end(key)
    return _programs[key]


def _program(call: Call) -> Program:
    try:
        program = _compiled(call.whatever_its_warps())
    except adapter.TritonError:  # it may assert that it has the warps that it is launched with
        if "num_warps" not in call.options:
            raise
        program = None
    if program is None or program.reads_warps:
        program = _compiled(call)
    if name := call.changed_global():
        raise RuntimeError(f"the global variable {name} has changed since the kernel was compiled")
    return program


def _note_constant_conditions(kernel: Any, program: Program) -> None:
    for where, source, holds in program.constant_conditions:
        paths.note(kernel.__name__, where, source, Way.CONDITION_TRUE, holds)
        paths.note(kernel.__name__, where, source, Way.CONDITION_FALSE, not holds)


def _prepare(call: Call) -> Program:
    with _tritons_errors(call.kernel):
        program = _program(call)
        limits.check_resources(call, program)
    return program


def rounds_to_tf32(call: Call) -> bool:
    """Whether a launch that has run has a product of float32 operands, which it rounds."""
    products = (op for op in _program(call).ops if op.name == "tt.dot")
    return any(tensors.precision_of(op, op.operands[0].type) == tensors.TF32 for op in products)


def _pointer(memory: Memory, name: str, value: Any) -> int:
    """A pointer is given as a tensor, as `triton.reinterpret` of one, or as a bare address."""
    tensor = value if hasattr(value, "untyped_storage") else getattr(value, "base", None)
    return int(memory.adopt(np.array([value or 0]))[0]) if tensor is None else memory.pointer(name, tensor)


def _flatten(memory: Memory, name: str, kind: Any, value: Any) -> Iterator[Any]:
    """The parameters that one argument becomes."""
    if isinstance(kind, tuple):
        for index, (inner, item) in enumerate(zip(kind, value, strict=True)):
            yield from _flatten(memory, f"{name}[{index}]", inner, item)
    elif kind.startswith("*"):
        yield _pointer(memory, name, value)
    elif kind.startswith("tensordesc"):
        yield [_pointer(memory, name, value.base), value.padding == "nan", *value.shape, *value.strides]
        yield from (*value.shape, *value.strides)
    elif kind != "constexpr":
        yield value


def _scalar(value: Any, element: str) -> Array:
    if element[0] in "fb":
        return formats.rounded(np.array([value], np.float64), element)
    return np.array([value]).astype(formats.held(element))


def _run(call: Call, program: Program, binary: Binary, dimensions: tuple[int, int, int], stream: int) -> None:
    watcher = observation.current()
    memory = Memory(watcher)
    named = zip(call.arguments.items(), call.kinds, strict=True)
    flat = (item for (name, value), (kind, _) in named for item in _flatten(memory, name, kind, value))
    sanitize, budget = (watcher.conditions.sanitize, watcher.conditions.budget) if watcher else (False, math.inf)
    with np.errstate(all="ignore"):
        arguments = [_scalar(value, kind.element) for value, kind in zip(flat, program.parameters, strict=True)]
        run = Run(dimensions, memory, watcher, binary, sanitize, budget, _LAUNCH_COST)
        earlier = overlap.predecessor("triton", stream) if call.options.get("launch_pdl") else None
        if isinstance(earlier, Run):
            run.predecessor = Predecessor(earlier, math.prod(dimensions))
        grid.execute(program, arguments, run)
        if run.has_triggered:
            overlap.note_launch("triton", stream, replace(run, observation=None, predecessor=None))
        else:
            overlap.interrupt()


class EmulatedKernel:
    """Stands in for the compiled kernel that a launch or `warmup` returns. Its figures are the real compiler's."""

    def __init__(self, binary: Binary) -> None:
        self._binary = binary

    def _init_handles(self) -> None:
        _prepare(self._binary.call)

    @property
    def n_regs(self) -> int:
        return self._binary.resources.registers

    @property
    def n_spills(self) -> int:
        return self._binary.resources.spills // 4

    def __getattr__(self, name: str) -> Any:
        if name in ("run", "function"):
            raise CannotEmulate("a launch through a compiled kernel's own `run`")
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._binary.compiled, name)

    def __getitem__(self, dimensions: Any) -> Callable[..., Any]:
        call = self._binary.call

        def launch(*args: Any, stream: Any = None) -> None:
            # What the binary was compiled for stays as it was, whatever is passed now.
            arguments = dict(zip(call.arguments, (*args, *list(call.arguments.values())[len(args) :]), strict=True))
            fixed = {
                name: call.arguments[name]
                for name, kind in zip(arguments, call.kinds, strict=True)
                if kind[0] == "constexpr"
            }
            with _remembering_what_lacks(call.kernel):
                _launch(Call(call.kernel, arguments | fixed, call.kinds, call.options), dimensions)

        return launch


def _announce(call: Call) -> int:
    """Returns the launch's stream."""
    if (watcher := observation.current()) is None:
        return 0
    from verify.modes.cuda import streams  # slow to import, and not needed unless someone watches

    name, where = call.kernel.__name__, compiler.where(call.kernel)
    watcher.launching(name, streams.current().cuda_stream, where)
    if used := streams.stray_stream(name, where):
        message = f"{name} runs on {used}, which has not waited for the caller's stream"
        observation.report(Failure(Symptom.WRONG_STREAM, message, where))
    return streams.current().cuda_stream


@contextlib.contextmanager
def _remembering_what_lacks(kernel: Any) -> Iterator[None]:
    try:
        yield
    except CannotEmulate as error:
        error.kernel = kernel.__name__
        observation.lacked.append(error)
        raise


def _launch(call: Call, given: Any) -> EmulatedKernel:
    kernel, binary, program = call.kernel, Binary(call), _prepare(call)
    dimensions = limits.dimensions(kernel, given(call.arguments) if callable(given) else given)
    limits.check_cooperative(call, dimensions)
    record.launched(call, dimensions)
    if programs := math.prod(dimensions):
        _note_constant_conditions(kernel, program)
        if program.makes_descriptors:
            with _tritons_errors(kernel):
                adapter.allocate_scratch(128 * programs)
        with observation.calling(call.arguments), _our_errors(kernel):
            _run(call, program, binary, dimensions, _announce(call))
    return EmulatedKernel(binary)


def emulate(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> EmulatedKernel:
    with _remembering_what_lacks(kernel):
        return _emulate(kernel, args, kwargs, grid, warmup)


def _emulate(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any, warmup: bool) -> EmulatedKernel:
    if kernel.is_gluon() and (kwargs.get("num_ctas") or 1) > 1:
        raise CannotEmulate(f"the Gluon kernel {kernel.__name__} on a cluster")
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    with _tritons_errors(kernel):
        call = Call.bind(kernel, args, kwargs)
        if warmup:
            _program(call)
            return EmulatedKernel(Binary(call))
    return _launch(call, grid)
