"""One instruction, and its operands as C++. Every register is a variable of 64 bits."""

from __future__ import annotations

import re
import struct
from collections.abc import Collection
from dataclasses import dataclass, replace

SHARED = ("shared", "shared::cta", "shared::cluster")
SCOPES = ("cta", "cluster", "gpu", "sys")
ORDERS = ("relaxed", "acquire", "release", "acq_rel")
_CACHE_HINT = re.compile(r"L[12]::\w+|c[agsv]|lu|w[bt]|nc|weak")
_TYPE = re.compile(r"[bsu](4|8|16|32|64)|pred|(b?f16|e4m3|e5m2|e2m1)(x2)?|t?f32|f64")
_FLAGS = {"rz": "rz", "rm": "rm", "rp": "rp", "rna": "rna", "rzi": "rz", "rmi": "rm", "rpi": "rp"}
_FLAGS |= {flag: flag for flag in ("ftz", "sat", "relu", "satfinite")}
_SPECIAL_REGISTERS = {
    "laneid": "kv::lane()",
    "warpid": "((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x) / 32",
    "lanemask_eq": "1u << kv::lane()",
    "lanemask_lt": "(1u << kv::lane()) - 1",
    "lanemask_le": "(2u << kv::lane()) - 1",
    "lanemask_gt": "-2u << kv::lane()",
    "lanemask_ge": "-1u << kv::lane()",
    **{
        f"{register}.{axis}": f"{variable}.{axis}"
        for register, variable in {
            "tid": "threadIdx",
            "ntid": "blockDim",
            "ctaid": "blockIdx",
            "nctaid": "gridDim",
        }.items()
        for axis in "xyz"
    },
    **dict.fromkeys(("clock", "clock64", "globaltimer"), "kv::cycles()"),
    "cluster_ctarank": "kv::cluster_rank()",
    "cluster_nctarank": "__clusterSizeInBlocks()",
    **{f"cluster_nctaid.{axis}": f"kv::cluster_size().{axis}" for axis in "xyz"},
    **{f"cluster_ctaid.{axis}": f"blockIdx.{axis} % kv::cluster_size().{axis}" for axis in "xyz"},
    **{f"clusterid.{axis}": f"blockIdx.{axis} / kv::cluster_size().{axis}" for axis in "xyz"},
    **{f"nclusterid.{axis}": f"gridDim.{axis} / kv::cluster_size().{axis}" for axis in "xyz"},
}


class Untranslatable(Exception):
    """Its text is the instruction."""


def variable_of(register: str) -> str:
    return "kv_" + re.sub(r"\W", "_", register)


def is_float(kind: str) -> bool:
    return "f" in kind or kind[0] == "e"


def width_of(kind: str) -> int:
    """Of an integer, or of a float of 16 bits or more."""
    return 32 if kind == "pred" or kind.endswith("16x2") else int(re.sub(r"\D", "", kind))


def integer_type(kind: str, times: int = 1) -> str:
    return f"{'' if kind[0] == 's' else 'u'}int{width_of(kind) * times}_t"


def items_of(vector: str) -> list[str]:
    return [item.strip() for item in vector.strip("{} ").split(",")]


@dataclass(frozen=True)
class Instruction:
    name: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]
    registers: Collection[str]  # the statement's operands, such as "%0", and those that it has declared
    predicates: Collection[str]
    on_device: bool

    def __str__(self) -> str:
        return ".".join((self.name, *self.modifiers))

    @property
    def types(self) -> list[str]:
        return [modifier for modifier in self.modifiers if _TYPE.fullmatch(modifier)]

    @property
    def type(self) -> str:
        return self.types[-1]

    @property
    def flags(self) -> str:
        return "|".join([_FLAGS[modifier] for modifier in self.modifiers if modifier in _FLAGS] or ["0"])

    def has(self, *wanted: str) -> str:
        """The first of these modifiers that it has, or nothing."""
        return next((modifier for modifier in self.modifiers if modifier in wanted), "")

    def allow(self, *known: str) -> None:
        """Any other modifier may change what the instruction means."""
        if set(self.modifiers) - {*known, *self.types}:
            raise Untranslatable(str(self))

    def bits(self, operand: str, kind: str = "b64") -> str:
        if operand.startswith("!"):
            return f"Bits(!{self.bits(operand[1:].strip())})"
        if operand in self.registers:
            return variable_of(operand)
        if self.on_device and operand[0] == "%" and operand[1:] in _SPECIAL_REGISTERS:
            return f"Bits({_SPECIAL_REGISTERS[operand[1:]]})"
        if match := re.fullmatch(r"0[fFdD]([0-9a-fA-F]{8}|[0-9a-fA-F]{16})", operand):
            return f"Bits(0x{match[1]})"
        if re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|0[bB][01]+|\d+)U?", operand) and kind not in ("f32", "f64"):
            return f"Bits({operand.removesuffix('U')}ull)"
        if re.fullmatch(r"-?\d+\.?\d*([eE][-+]?\d+)?", operand) and kind in ("f32", "f64"):
            return f"Bits(0x{struct.pack('>f' if kind == 'f32' else '>d', float(operand)).hex()})"
        raise Untranslatable(f"{self} with {operand}")

    def address(self, operand: str, is_shared: bool) -> str:
        total = " + ".join(self.bits(term.strip()) for term in operand.strip("[] ").split("+"))
        return f"kv::from_shared({total})" if is_shared else f"(void*)({total})"

    def without_hints(self) -> Instruction:
        operands = self.operands[:-1] if self.has("L2::cache_hint") else self.operands
        modifiers = tuple(each for each in self.modifiers if not _CACHE_HINT.fullmatch(each))
        return replace(self, modifiers=modifiers, operands=operands)

    def sources(self, kind: str = "") -> list[str]:
        return [self.bits(operand, kind or self.type) for operand in self.operands[1:]]

    def assigned(self, value: str, operand: str = "") -> str:
        """To the first operand, unless another is named."""
        operand = (operand or self.operands[0]).strip()
        if operand != "_" and operand not in self.registers:
            raise Untranslatable(f"{self} with {operand}")
        return f"(void)({value});" if operand == "_" else f"{variable_of(operand)} = Bits({value});"

    def only_from(self, arch: int) -> str:
        """Goes before an instruction that older cards lack."""
        return f'kv::require_card({arch}, "{self}");' if self.on_device else ""
