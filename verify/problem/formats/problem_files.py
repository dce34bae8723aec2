"""The files of SOL-ExecBench and FlashInfer-Bench, read and validated. Keys that are not named here are passed over."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from verify.errors import UsageError
from verify.files import validated

T = TypeVar("T")
Size = Annotated[int, msgspec.Meta(ge=0)]
Name = Annotated[str, msgspec.Meta(min_length=1)]
_LFS_POINTER = b"version https://git-lfs"


class ConstAxis(msgspec.Struct, tag="const"):
    value: Size


class VarAxis(msgspec.Struct, tag="var"):
    pass


class ExprAxis(msgspec.Struct, tag="expr"):
    expression: Name


@dataclass(frozen=True)
class Operand:
    dtype: str
    shape: list[str | Size] | None  # None for a Python scalar
    description: str | None = None


@dataclass(frozen=True)
class ProblemDefinition:
    name: Name
    axes: dict[str, ConstAxis | VarAxis | ExprAxis]
    inputs: dict[str, Operand]
    outputs: Annotated[dict[str, Operand], msgspec.Meta(min_length=1)]
    reference: Name
    op_type: str | None = None
    constraints: list[str] | None = None
    custom_inputs_entrypoint: str | None = None


class Random(msgspec.Struct, tag="random"):
    pass


class Custom(msgspec.Struct, tag="custom"):
    pass


class Scalar(msgspec.Struct, tag="scalar"):
    value: bool | int | float


class Stored(msgspec.Struct, tag="safetensors"):
    path: Name
    tensor_key: Name


Source = Random | Custom | Scalar | Stored


@dataclass(frozen=True)
class WorkloadLine:
    uuid: Name
    axes: dict[str, Size]
    inputs: dict[str, Source]


@dataclass(frozen=True)
class _Trace:
    definition: Name
    workload: WorkloadLine


@dataclass(frozen=True)
class SourceFile:
    path: Name
    content: str | None = None  # without it, the file lies beside the solution


@dataclass(frozen=True)
class CompileOptions:
    cflags: list[str] = field(default_factory=list)
    cuda_cflags: list[str] | None = None
    ld_flags: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Spec:
    entry_point: Name
    languages: list[str] = field(default_factory=list)  # SOL-ExecBench's
    language: str = ""  # FlashInfer-Bench's
    dependencies: list[str] | None = None
    destination_passing_style: bool = True
    binding: Literal["torch", "tvm-ffi"] | None = None
    compile_options: CompileOptions | None = None


@dataclass(frozen=True)
class Solution:
    name: Name
    definition: Name
    spec: Spec
    sources: Annotated[list[SourceFile], msgspec.Meta(min_length=1)]

    @property
    def is_flashinfer(self) -> bool:
        return not self.spec.languages


def content_of(path: Path, most: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(most)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if content.startswith(_LFS_POINTER):
        raise UsageError(f"{path} is a Git LFS pointer, not the file itself: run `git lfs pull`")
    return content


def inside(folder: Path, relative: Path | str, what: str) -> Path:
    """A path that a file names. It is judged as it is written, so that a user may keep large files behind links."""
    path = Path(os.path.normpath(folder / relative))
    if Path(relative).is_absolute() or folder not in path.parents or "\0" in str(relative):
        raise UsageError(f"{what} leaves its folder")
    return path


def _json(content: bytes | str, where: str) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{where} is not JSON, or is cut short: {error}") from None


def _as(kind: type[T], data: Any, where: str) -> T:
    try:
        return validated(data, kind)
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None


def read_definition(path: Path) -> ProblemDefinition:
    return _as(ProblemDefinition, _json(content_of(path), str(path)), str(path))


def read_solution(path: Path) -> Solution:
    solution = _as(Solution, _json(content_of(path), str(path)), str(path))
    if not solution.spec.languages and not solution.spec.language:
        raise UsageError(f"{path}: `spec` has neither `languages` nor `language`")
    return solution


def read_workloads(path: Path, definition: str) -> dict[str, WorkloadLine]:
    """Those of one definition, each by the place of its line."""
    workloads = {}
    for number, line in enumerate(content_of(path).splitlines(), start=1):
        where = f"{path}:{number}"
        if not line.strip():
            continue
        data = _json(line, where)
        if not (isinstance(data, dict) and data.keys() & {"workload", "definition"}):
            workloads[where] = _as(WorkloadLine, data, where)
        elif (trace := _as(_Trace, data, where)).definition == definition:
            workloads[where] = trace.workload
    return workloads
