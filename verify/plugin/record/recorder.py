"""Follows a program's calls, and keeps the outermost public one around each launch."""

import contextlib
import dis
import functools
import inspect
import mmap
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from types import CodeType, FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils.weak import WeakIdKeyDictionary

from verify.model.dtypes import dtype_name
from verify.modes.exceptions import summary
from verify.plugin.record import callees, expressions
from verify.plugin.record.callees import NotDescribed, Passed, is_plain_tensor, tensors_in
from verify.plugin.record.economy import Economy
from verify.plugin.record.expressions import Glimpse, Origin, Step
from verify.plugin.record.values import sample, source_of, values_of
from verify.record.calls import Argument, Call, Callee, Log, Tensor
from verify.torch_private import is_in_backward, named_leaves, unwatched, version_of

_FRAMEWORKS = frozenset({"torch", "triton", "verify", "numpy", "_pytest", "pluggy", "sympy", "hypothesis"})
_NO_PLAIN_FUNCTION = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_COPIES = frozenset(
    {"clone", "detach", "contiguous", "to", "type_as", "float", "double", "half", "bfloat16", "cpu", "cuda", "data"}
)
_COMPARISONS = frozenset({"sub", "subtract", "rsub", "eq", "ne", "isclose", "allclose", "equal", "dist", "mse_loss"})
_NO_FUNCTION_OF_ITS_INPUTS = re.compile(r"rand|empty|normal(?!ize)|uniform|bernoulli|multinomial|dropout|grad(?!ient)")
_ASKING = frozenset({"shape", "size", "stride", "dtype", "device", "dim", "ndim", "numel", "data_ptr", "is_cuda"})
_JOINS = ("cat", "concat", "stack")  # as a rule, of a loop's results, whose count holds for this size alone
_MOST_STEPS = 64  # of torch's, within one call of a function. It then stands for them
_MOST_ALIKE = 3  # calls with the same shapes and options, as the layers and steps of a model make


@dataclass
class _Open:
    """A call that is under way."""

    frame: FrameType
    name: str
    step: Step | None = None
    passed: dict[str, Passed] = field(default_factory=dict)
    why_not: str = ""
    arguments: dict[str, Argument] | None = None  # as they were before the first launch
    kernels: set[str] = field(default_factory=set)
    has_a_record: bool = False  # a call within it was kept
    steps: int = 0


@functools.cache
def _holds_cuda_code(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    if not file.endswith(".so") or module.partition(".")[0] in _FRAMEWORKS:
        return False
    with open(file, "rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b".nv_fatbin") >= 0


def _short_name(function: Any) -> str:
    name = getattr(function, "__name__", "")
    return getattr(function.__self__, "__name__", "") if name == "__get__" else name


class Recorder(TorchFunctionMode):
    def __init__(self, packages: Collection[str], economy: Economy | None) -> None:
        """With no `packages`, those that launch kernels are the library. With no `economy`, there is a GPU."""
        super().__init__()
        self.packages, self.economy, self.test = set(packages), economy, ""
        self._launching_packages: set[str] = set()
        self._followed: dict[CodeType, bool] = {}
        self._open: list[_Open] = []
        self._origins = WeakIdKeyDictionary()  # a tensor's version, and its origins
        self._tokens = WeakIdKeyDictionary()
        self._kept: list[tuple[Step, Call]] = []
        self._counts: Counter[Any] = Counter()
        self._left_out: dict[str, str] = {}

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        """The recorder's own work, which the program must not notice, even if it fails."""
        try:
            with unwatched():
                yield
        except Exception as error:
            where = self._open[-1].name if self._open else "a call"
            self._left_out.setdefault(where, f"it could not be read: {summary(error)}")

    def _origins_of(self, tensor: torch.Tensor) -> tuple[Origin, ...]:
        version, origins = self._origins.get(tensor, (None, ()))
        return origins if origins and version == version_of(tensor) else ()

    def _has_values(self, tensor: torch.Tensor) -> bool:
        return self.economy is None or self.economy.has_values(tensor)

    def _glimpse(self, x: torch.Tensor) -> Glimpse:
        token, some = self._tokens.setdefault(x, object()), sample(x) if self._has_values(x) else None
        return Glimpse(x.shape, x.dtype, some, self._origins_of(x), x.requires_grad, token)

    def _step(self, callee: Callee | str, passed: dict[str, Passed]) -> Step:
        arguments = {name: replace(x, value=expressions.glimpsed(x.value, self._glimpse)) for name, x in passed.items()}
        return Step(callee, arguments, depth=expressions.depth_of(arguments))

    def _gave(self, step: Step, results: dict[str, Any]) -> None:
        if not expressions.is_worth_keeping(step):  # it can still be a kernel's call, whose arguments need no past
            step.arguments = {
                name: replace(x, value=expressions.without_origins(x.value)) for name, x in step.arguments.items()
            }
            step.depth = 1
        for path, leaf in results.items():
            if leaf is None or is_plain_tensor(leaf):
                step.results[path] = None if leaf is None else (leaf.shape, leaf.dtype)
                step.is_differentiated |= leaf is not None and leaf.requires_grad
            if is_plain_tensor(leaf) and not leaf.is_inference():
                # A launch has written it since it was allocated, which no version counter shows.
                inner = [origin for origin in self._origins_of(leaf) if origin.step.kernels or not step.kernels]
                self._origins[leaf] = version_of(leaf), (Origin(step, path), *inner[:3])

    def _compared(self, first: torch.Tensor, second: torch.Tensor) -> None:
        if first.shape != second.shape:
            return
        sides = [expressions.behind_copies(self._origins_of(each)) for each in (first, second)]
        for ours, theirs in (sides, sides[::-1]):
            for got in (origin for origin in ours if origin.step.kernels and origin.step.comparison is None):
                comparisons = (expressions.comparison_of(got, expected) for expected in theirs)
                got.step.comparison = next(filter(None, comparisons), None)

    def _torch_step(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step | None:
        name = _short_name(function)
        if name.strip("_") in _COMPARISONS and len(args) > 1 and all(map(is_plain_tensor, args[:2])):
            self._compared(args[0], args[1])
        if self._open:
            self._open[-1].steps += 1
        is_in_place = (name.endswith("_") and not name.endswith("__")) or name.startswith("__i")
        if is_in_place or (self._open and self._open[-1].steps > _MOST_STEPS) or not (args and tensors_in(args[0])):
            return None
        if name in _COPIES:
            return replace(self._step(name, {"x": Passed(args[0])}), is_a_copy=True)
        if name in _JOINS:
            return None
        spelled = resolve_name(function) or ""
        if not spelled or spelled.endswith("__get__") or _NO_FUNCTION_OF_ITS_INPUTS.search(name):
            return None
        defaults = callees.defaults_of(function) if inspect.isfunction(function) else {}
        passed = {str(at): Passed(value) for at, value in enumerate(args)}
        passed |= {
            key: Passed(value, source_of(defaults.get(key, ...)), key)
            for key, value in kwargs.items()
            if key != "_stacklevel"
        }
        if not all(tensors_in(each.value) or source_of(each.value) is not None for each in passed.values()):
            return None
        return self._step(spelled, passed)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.economy and (result := self.economy.instead_of_backward(func, args, kwargs)) is not NotImplemented:
            return result
        if _short_name(func) in _ASKING:
            return func(*args, **kwargs)
        step = None
        with self._aside():
            step = self._torch_step(func, args, kwargs)
        result = func(*args, **kwargs)
        if step and not (step.is_a_copy and result is args[0]):
            with self._aside():
                self._gave(step, named_leaves(result, ""))
        return result

    def _is_followed(self, frame: FrameType) -> bool:
        code, package = frame.f_code, frame.f_globals.get("__name__", "").partition(".")[0]
        is_foreign = not package or package in _FRAMEWORKS or (package in sys.stdlib_module_names and package != "test")
        is_function = code.co_flags & inspect.CO_OPTIMIZED and not code.co_flags & _NO_PLAIN_FUNCTION
        is_nameable = code.co_name in ("forward", "__init__") or "." not in code.co_qualname
        return bool(is_function and is_nameable and not is_foreign and not code.co_name.startswith("<"))

    def _enter(self, frame: FrameType) -> None:
        if frame.f_code.co_name == "__init__":
            return callees.note_construction(frame)
        call = _Open(frame, f"{frame.f_globals['__name__']}.{frame.f_code.co_qualname}")
        try:
            if is_in_backward() or (found := callees.callee_of(frame)) is None:
                return None
            callee, call.passed = found
            if not any(tensors_in(each.value) for each in call.passed.values()):
                return None
            callees.require_describable(call.passed)
            call.passed |= callees.autocast(self.economy is not None)
            call.step = self._step(callee, call.passed)
        except NotDescribed as error:
            call.why_not = str(error)
        self._open.append(call)
        self._tell_the_economy()
        return None

    def _tell_the_economy(self) -> None:
        if self.economy:
            self.economy.within_a_function = any(
                each.step or each.frame.f_code.co_name == "forward" for each in self._open
            )

    def _argument(self, passed: Passed) -> Argument:
        def described(x: torch.Tensor) -> Tensor:
            values = values_of(x) if self._has_values(x) else None
            return Tensor(tuple(x.shape), dtype_name(x.dtype), x.requires_grad, values)

        tensors = tuple(map(described, tensors_in(passed.value)))
        value = tensors[0] if torch.is_tensor(passed.value) else tensors or str(source_of(passed.value))
        return Argument(value, passed.default, passed.keyword, passed.goes_to)

    def _why_not_kept(self, call: _Open) -> str | None:
        """None if it is no business of ours, and empty if it is kept."""
        owner = call.step.callee.where if call.step and isinstance(call.step.callee, Callee) else None
        module, name = (
            (owner.module, owner.name) if owner else (call.frame.f_globals["__name__"], call.frame.f_code.co_qualname)
        )
        packages = self.packages or self._launching_packages
        if not any(
            f"{each}.".startswith(f"{package}.")
            for package in packages
            for each in (module, call.frame.f_globals["__name__"])
        ):
            return None
        if name.startswith("test"):
            return None
        if any("." in each.keyword for each in call.passed.values()):
            return "it has layers of its own"
        return "it is private" if name.startswith("_") else call.why_not

    def launching(self, kernel: str, module: str) -> None:
        """Before each launch. `module` defines the kernel, or calls it."""
        self._launching_packages.add(module.partition(".")[0])
        if not self._open and not is_in_backward():
            self._left_out[kernel] = "no function that takes tensors launches it"
        for call in self._open:
            call.kernels.add(kernel)
        outermost = next((call for call in self._open if self._why_not_kept(call) == ""), None)
        if outermost and outermost.arguments is None and outermost.step:
            with self._aside():
                alike = (outermost.step.callee, self.test, *map(_outline, outermost.passed.values()))
                self._counts[alike] += 1
                is_new = self._counts[alike] <= _MOST_ALIKE
                outermost.arguments = (
                    {name: self._argument(x) for name, x in outermost.passed.items()} if is_new else {}
                )

    def launching_from(self, frame: FrameType | None, kernel: str) -> None:
        while frame and frame.f_globals.get("__name__", "").partition(".")[0] in (*_FRAMEWORKS, "contextlib"):
            frame = frame.f_back
        self.launching(kernel, frame.f_globals.get("__name__", "") if frame else "")

    def _leave(self, call: _Open, result: Any) -> None:
        self._tell_the_economy()
        has_returned = dis.opname[call.frame.f_code.co_code[call.frame.f_lasti]].startswith("RETURN")
        step = call.step
        if step and has_returned:
            step.kernels = call.kernels
            written = (
                {f"={name}": x.value for name, x in call.passed.items()} if result is None and call.kernels else None
            )
            self._gave(
                step,
                named_leaves(result, "")
                if written is None
                else {k: x for k, x in written.items() if torch.is_tensor(x)},
            )
        was_cut_short = bool(self.economy and self.economy.partial)
        if call.arguments is not None and step and isinstance(step.callee, Callee):
            if call.arguments and (has_returned or was_cut_short):  # a test may expect an error
                self._kept.append((step, Call(step.callee, call.arguments, self.test, None, was_cut_short)))
            for outer in self._open:
                outer.has_a_record = True
        elif call.kernels and not call.has_a_record:
            is_outermost = all(self._why_not_kept(each) is None for each in self._open)
            if is_outermost and (why := self._why_not_kept(call)):
                self._left_out[call.name] = why

    def profile(self, frame: FrameType, event: str, value: Any) -> None:
        """For `sys.setprofile`."""
        if event == "call":
            if (is_followed := self._followed.get(frame.f_code)) is None:
                is_followed = self._followed[frame.f_code] = self._is_followed(frame)
            if is_followed:
                with self._aside():
                    self._enter(frame)
        elif event == "return" and self._open and self._open[-1].frame is frame:
            with self._aside():
                self._leave(self._open.pop(), value)
        elif event == "c_call" and self.economy is None and _holds_cuda_code(getattr(value, "__module__", None) or ""):
            self.launching_from(frame, value.__name__)

    def take_log(self) -> Log:
        """What has been recorded since the last one."""
        calls = [Call(x.callee, x.arguments, x.test, step.comparison, x.was_cut_short) for step, x in self._kept]
        log, self._kept, self._left_out = Log(calls, self._left_out), [], {}
        return log


def _outline(passed: Passed) -> Any:
    return tuple((x.shape, x.dtype) for x in tensors_in(passed.value)) or source_of(passed.value)
