"""What came of loading a target, as plain data for the process that steers its search."""

from dataclasses import dataclass, field

from verify.inputs.signature import Signature
from verify.model.failure import Failure
from verify.model.options import Options
from verify.model.remarks import Gap, Remark
from verify.model.target import Origin
from verify.modes.device import DEVICES, Device, Mode
from verify.problem.memo import Memo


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

    @property
    def device(self) -> Device:
        return DEVICES[self.mode]
