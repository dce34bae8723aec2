"""Every use of a name that Triton does not promise to keep. Written against Triton 3.6 to 3.9."""

from __future__ import annotations

import ast
import contextlib
import functools
import gc
import json
import os
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import triton
from triton import knobs
from triton._C.libtriton import get_cache_invalidating_env_vars, ir, nvidia, passes
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDAOptions, get_ptx_version_from_options
from triton.backends.nvidia.driver import CudaDriver
from triton.compiler import ASTSource, CompiledKernel, make_backend
from triton.compiler.code_generator import CodeGenerator
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import _allocation
from triton.runtime.autotuner import Autotuner
from triton.runtime.cache import triton_key
from triton.runtime.driver import driver
from triton.runtime.errors import OutOfResources, PTXASError, TritonError
from triton.runtime.jit import JITFunction, create_function_from_signature

from verify.model.cards import SHOWN_MULTIPROCESSORS
from verify.modes.device import emulated_card

__all__ = ["CompileTimeAssertionFailure", "JITFunction", "OutOfResources", "TritonError"]

LIBRARY = os.path.dirname(triton.__file__) + os.sep
SKIPPED_BY_TUNER = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
compile_and_launch = JITFunction.run
compile_for_device = JITFunction._do_compile
load_on_device = CompiledKernel._init_handles
tune_and_launch = Autotuner.run

_PLACEMENT = ("num_warps", "num_stages", "maxnreg")
_ABSENT = object()
_binders: dict[int, Callable[..., Any]] = {}
_compiled_forms: dict[int, tuple[Any, dict[str, Any]]] = {}
Patch = tuple[Any, str, Any]  # an object or a dict, a name in it, and the value to put there


def apply(patches: list[Patch]) -> list[Patch]:
    """Make the changes, and return those that undo them."""
    undo = []
    for owner, name, value in patches:
        undo.append((owner, name, (owner if isinstance(owner, dict) else vars(owner)).get(name, _ABSENT)))
        if isinstance(owner, dict):
            owner.pop(name) if value is _ABSENT else owner.update({name: value})
        else:
            delattr(owner, name) if value is _ABSENT else setattr(owner, name, value)
    return undo[::-1]


@contextlib.contextmanager
def patched(patches: list[Patch]) -> Iterator[None]:
    undo = apply(patches)
    try:
        yield
    finally:
        apply(undo)


class _Event:
    """Lets a file that times itself with `triton.testing.do_bench` run. What it measures is the emulator."""

    def __init__(self, enable_timing: bool = False) -> None:
        self.time = 0.0

    def record(self) -> None:
        self.time = time.perf_counter()

    def elapsed_time(self, later: _Event) -> float:
        return (later.time - self.time) * 1e3


def _apparent_device() -> Any:
    from verify.modes.cuda import apparent_device  # slow to import, and seldom needed

    return apparent_device()


def _properties(device: object) -> dict[str, int]:
    card = emulated_card()
    return {
        **{"max_shared_mem": card.shared_bytes, "multiprocessor_count": SHOWN_MULTIPROCESSORS, "max_num_regs": 65536},
        **{"warpSize": 32, "sm_clock_rate": 1980000, "mem_clock_rate": 2619000, "mem_bus_width": 5120},
    }


def stand_in_driver(arch: int | None = None) -> list[Patch]:
    """Answers the questions that wrappers and the front end ask about the device, by default the emulated card."""
    answers = object.__new__(CudaDriver)  # Inductor replaces a driver of any other class
    vars(answers).update(
        get_current_target=lambda: GPUTarget("cuda", arch or emulated_card().arch, 32),
        get_active_torch_device=_apparent_device,
        get_current_device=lambda: 0,
        set_current_device=lambda device: None,
        get_current_stream=lambda device=None: 0,
        get_device_capability=lambda device=None: divmod(arch or emulated_card().arch, 10),
        get_device_interface=lambda: SimpleNamespace(Event=_Event, synchronize=lambda: None),
        get_empty_cache_for_benchmark=lambda: None,
        clear_cache=lambda cache: None,
        utils=SimpleNamespace(get_device_properties=_properties),
    )
    return [(driver, "_active", answers), (CudaDriver, "is_active", staticmethod(lambda: True))]


NO_INTERPRETER: Patch = (vars(knobs.runtime), "interpret", False)


def routes(launch: Any, tune: Any, compile: Any = compile_for_device, load: Any = load_on_device) -> list[Patch]:
    """Send every kernel's launch through our functions, whenever the kernel was decorated."""
    patches = [(JITFunction, "run", launch), (JITFunction, "_do_compile", compile), (Autotuner, "run", tune)]
    return [*patches, (CompiledKernel, "_init_handles", load), NO_INTERPRETER]


def interpreted_class() -> Any:
    """The class of kernels that were decorated under TRITON_INTERPRET, if there may be any."""
    return getattr(sys.modules.get("triton.runtime.interpreter"), "InterpretedFunction", None)


def _find_interpreted() -> None:
    kind = interpreted_class()
    found: list[Any] = [each for each in gc.get_objects() if type(each) is kind and id(each) not in _compiled_forms]
    for function in found:
        _compiled_forms[id(function)] = function, JITFunction(function.fn, **function.kwargs).__dict__


def launch_interpreted(kernel: Any, *args: Any, **kwargs: Any) -> Any:
    """Launch an interpreted kernel as a compiled one. Its helpers are likely to be interpreted too."""
    if id(kernel) not in _compiled_forms:
        _find_interpreted()
    with interpreted_as_compiled():
        return kernel.run(*args, **kwargs)


@functools.cache
def _compiled_class(interpreted: type) -> type:
    """Python lets an object change its class only to one with the same layout, so this has both as bases."""

    def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        return JITFunction.run(kernel, *args, **kwargs)

    return type("JITFunction", (interpreted, JITFunction), {"run": run, "__call__": JITFunction.__call__})


@contextlib.contextmanager
def interpreted_as_compiled() -> Iterator[None]:
    """Turn interpreted functions into compiled ones in place, because kernels refer to each other by identity."""
    if not _compiled_forms and interpreted_class():
        _find_interpreted()
    swapped = [(each, vars(each), form) for each, form in _compiled_forms.values() if not isinstance(each, JITFunction)]
    tensor = triton.language.tensor
    standard = [each for each, _, _ in swapped if each.fn.__module__ == "triton.language.standard"]
    with patched([(tensor, each.__name__, each) for each in standard if hasattr(tensor, each.__name__)]):
        for function, _, form in swapped:
            function.__class__, function.__dict__ = _compiled_class(interpreted_class()), form
        try:
            yield
        finally:
            for function, own, _ in swapped:
                function.__class__, function.__dict__ = interpreted_class(), own


def allocate_scratch(size: int) -> None:
    """A kernel that makes tensor descriptors fails to launch unless `triton.set_allocator` was called."""
    _allocation._allocator.get()(size, 128, 0)


def preload() -> None:
    """Triton hashes its own files before a process's first launch on a GPU, which takes a second."""
    triton_key()


def start_the_driver() -> None:
    """Triton builds a module of C for that, unless its cache has one."""
    driver.active.get_current_target()


def cuobjdump() -> str:
    return str(knobs.nvidia.cuobjdump.path)


class _FrontEndWatch:
    """Stands in for the options while the front end runs, and sees what leaves no trace in the IR."""

    def __init__(self, options: Any) -> None:
        self._options, self.reads_warps = options, False
        self.constant_conditions: dict[tuple[str, int, bool], None] = {}  # the file, the line, and its value

    def __getattr__(self, name: str) -> Any:
        self.reads_warps |= name == "num_warps"
        return getattr(self._options, name)

    def watching(self) -> contextlib.AbstractContextManager[None]:
        visit, lines = CodeGenerator.visit, dict[ast.AST, int]()

        def watched(generator: Any, node: Any) -> Any:
            if isinstance(node, ast.If | ast.IfExp) and not generator.file_name.startswith(LIBRARY):
                lines[node.test] = generator.begin_line + node.lineno
            value = visit(generator, node)
            if node in lines and isinstance(value, triton.language.constexpr | int | None):
                self.constant_conditions[generator.file_name, lines[node], bool(value)] = None
            return value

        return patched([(CodeGenerator, "visit", watched)])


def methods_of(constant: Any) -> tuple[str, ...]:
    """Of an aggregate class that is passed as an argument, which Triton's own keys know by its name alone."""
    return tuple(getattr(member, "cache_key", "") for member in getattr(constant, "hash_attrs", ()))


@dataclass(frozen=True)
class Call:
    """A kernel with its arguments bound."""

    kernel: Any
    arguments: dict[str, Any]
    kinds: list[tuple[Any, Any]]  # for each argument its type, and its value if constexpr or else its divisibility
    options: dict[str, Any]

    @classmethod
    def bind(cls, kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        if id(kernel) not in _binders:
            backend = make_backend(GPUTarget("cuda", emulated_card().arch, 32))
            _binders[id(kernel)] = create_function_from_signature(kernel.signature, kernel.params, backend)
            weakref.finalize(kernel, _binders.pop, id(kernel))
        arguments, kinds, options = _binders[id(kernel)](*args, **kwargs)
        # A parameter may have the name of an option, such as `num_warps`. The keyword is then both.
        options |= {name: value for name, value in kwargs.items() if name in CUDAOptions.__dataclass_fields__}
        options["debug"] = bool(options.get("debug", kernel.debug) or knobs.runtime.debug)
        return cls(kernel, arguments, kinds, options)

    def changed_global(self) -> str | None:
        values = self.kernel.used_global_vals.items()
        return next((name for (name, _), (value, scope) in values if scope.get(name, _ABSENT) != value), None)

    def _source(self, arch: int, exact: bool) -> tuple[Any, Any, Any]:
        backend = make_backend(GPUTarget("cuda", arch, 32))
        # Without `debug` the overflow checks are dead code, which only slows the front end.
        given = self.options if exact or self.options["debug"] else {**self.options, "sanitize_overflow": False}
        options, signature, constants, hints = self.kernel._pack_args(backend, given, self.arguments, self.kinds, given)
        if self.kernel.is_gluon():
            from triton.experimental.gluon._runtime import GluonASTSource  # slow to import, and seldom needed

            # Its automatic layouts follow from the hints.
            return GluonASTSource(self.kernel, signature, constants, hints), backend, options
        return ASTSource(self.kernel, signature, constants, hints if exact else None), backend, options

    def whatever_its_warps(self) -> Call:
        """With no options that only decide how it is laid on the card. Most configs of an autotuner differ in those."""
        kept = {name: value for name, value in self.options.items() if name not in _PLACEMENT}
        return self if self.kernel.is_gluon() else Call(self.kernel, self.arguments, self.kinds, kept)

    def fingerprint(self, exact: bool) -> str:
        """All that the compiler's output depends on. Unless `exact`, only what changes the kernel's meaning."""
        source, _, options = self._source(emulated_card().arch, exact)
        settings = (options.debug, options.num_warps, options.num_ctas, exact and options.num_stages)
        environment = (sorted(get_cache_invalidating_env_vars().items()), knobs.language.fp32_default)
        kinds = [(type(value).__name__, methods_of(value)) for value in source.constants.values()]
        file = self.kernel.fn.__code__.co_filename
        return str((triton.__version__, emulated_card().arch, file, source.hash(), kinds, settings, environment))

    def _front_end(self, exact: bool) -> tuple[Any, Any, Any, _FrontEndWatch]:
        source, backend, options = self._source(emulated_card().arch, exact)
        context = ir.context()
        ir.load_dialects(context)
        backend.load_dialects(context)
        hooks = backend.get_codegen_implementation(options), backend.get_module_map()
        with (watch := _FrontEndWatch(options)).watching():
            module = source.make_ir(backend.target, watch, *hooks, context)
        module.context = context
        return module, backend, options, watch

    @staticmethod
    def _simplify(module: Any) -> None:
        manager = ir.pass_manager(module.context)
        passes.common.add_inliner(manager)
        if hasattr(passes.ttir, "add_rewrite_tensor_pointer"):  # later front ends do this themselves
            passes.ttir.add_rewrite_tensor_pointer(manager)
        passes.common.add_canonicalizer(manager)
        passes.ttir.add_combine(manager)  # changes results: in 3.6 it turns a sum of products into a tf32 dot
        passes.common.add_cse(manager)
        passes.ttir.add_loop_unroll(manager)  # changes results too, when a loop's end is below its start
        passes.common.add_licm(manager)
        passes.common.add_symbol_dce(manager)
        manager.run(module, "make_ttir")

    def generic_ir(self) -> str:
        """After a line of JSON: whether it reads its number of warps, and the conditions that were constant."""
        module, backend, options, watch = self._front_end(exact=False)
        if self.kernel.is_gluon():
            backend.gluon_to_ttgir(module, {}, options, emulated_card().arch)
        else:
            self._simplify(module)
        # There is no switch for the generic form, but MLIR falls back on it for a module that is not valid.
        builder = ir.builder(module.context)
        unfinished = builder.get_or_insert_function(module, "_", builder.get_function_ty([], []), "private", False)
        module.push_back(unfinished)
        unfinished.add_entry_block()
        return f"{json.dumps([watch.reads_warps, [*watch.constant_conditions]])}\n{module.str()}"

    def shared_bytes(self) -> int:
        """Runs the compiler as far as it lays out shared memory. What follows can take minutes on large blocks."""
        arch = emulated_card().arch
        if self.kernel.is_gluon():
            return int(self.compile(arch).metadata.shared)
        module, backend, options, _ = self._front_end(exact=True)
        module = backend.make_ttgir(backend.make_ttir(module, {}, options, arch), {}, options, arch)
        manager = ir.pass_manager(module.context)
        passes.ttgpuir.add_combine_tensor_select_and_if(manager)
        passes.convert.add_scf_to_cf(manager)
        nvidia.passes.ttgpuir.add_allocate_shared_memory_nv(manager, arch, get_ptx_version_from_options(options, arch))
        manager.run(module, "make_llir")
        return int(module.get_int_attr("ttg.shared"))

    def compile(self, arch: int) -> Any:
        with patched([*stand_in_driver(arch), NO_INTERPRETER]), interpreted_as_compiled():
            source, backend, options = self._source(arch, exact=True)
            return triton.compile(source, target=backend.target, options=vars(options))
