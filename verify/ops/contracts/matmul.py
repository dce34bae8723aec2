"""The contract of matmul."""

from verify.inputs.forms import form
from verify.inputs.kinds.tensor import tensor
from verify.inputs.ranges import sizes
from verify.ops.common.contract import Contract, Workload
from verify.ops.contracts.common import ALIGNED, DEEP, DENSE
from verify.ops.matmul import reference

CONTRACT = Contract(
    "matmul",
    reference,
    forms=(
        form("m k", "k n"),
        form("... m k", "... k n"),
        form("... m k", "k n"),
        form("p 1 m k", "q k n"),
        form("... m k", "k"),
        form("k", "... k n"),
        form(
            tensor("b m k", layouts=DENSE),
            tensor("b k n", layouts=DENSE),
            sizes={"b": sizes(min=1, max=2), "m": ALIGNED, "n": ALIGNED, "k": ALIGNED},
        ),
        form("m k", "k n", sizes=DEEP),
    ),
    rare_forms=(
        form("m k", "k n", sizes=dict.fromkeys("mnk", sizes(min=162, max=200))),  # copied into packs
        form("m k", "k n", sizes={"m": sizes(min=1, max=4), **dict.fromkeys("nk", sizes(min=512, max=600))}),  # thin
    ),
    workloads=(
        Workload("4096x4096x4096", form("4096 4096", "4096 4096"), flops=2 * 4096**3),
        Workload("2048x2048x2048", form("2048 2048", "2048 2048"), "float32", flops=2 * 2048**3),
        Workload("1024x1024x1024", form("1024 1024", "1024 1024"), flops=2 * 1024**3),
        Workload("256x512x512x64", form("256 512 64", "256 64 512"), flops=2 * 256 * 512**2 * 64),
        Workload("2047x2049x2051", form("2047 2051", "2051 2049"), flops=2 * 2047 * 2049 * 2051),
    ),
)
