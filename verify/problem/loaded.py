"""What came of loading a target, as plain data for the process that steers its search."""

from dataclasses import dataclass, field

from verify.inputs.signature import Signature
from verify.model.failure import Failure
from verify.model.options import Options
from verify.model.remarks import Gap, Remark
from verify.model.target import Origin
from verify.modes.device import DEVICES, Device, Mode
from verify.problem.memo import Memo

SLOW_IMPORTS = ("torch._dynamo",)  # all that a sandbox may ask its fork server to import
TO_COMPILE_WITH = ("torch.utils.cpp_extension", "torch._inductor.compile_fx")


@dataclass(frozen=True)
class Loaded:
    mode: Mode
    signature: Signature | None = None  # None if loading ended in `failure` or in a gap
    options: Options = field(default_factory=Options)
    origin: Origin | None = None
    failure: Failure | None = None
    gaps: tuple[Gap, ...] = ()
    notes: tuple[Remark, ...] = ()
    is_solution: bool = False  # it must launch a kernel of its own
    has_cuda: bool = False  # loading it has built CUDA source, which no script can run without a GPU
    memo: Memo = field(default_factory=Memo)
    slow_imports: tuple[str, ...] = ()  # modules that later workers had better start with
    has_reference: bool = True
    has_own_comparison: bool = False
    takes_either_sign: bool = False  # KernelBench's `get_inputs` promises none: its reference is the task

    @property
    def device(self) -> Device:
        return DEVICES[self.mode]
