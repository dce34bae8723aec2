"""What to time and what came of it, as plain data that travels to and from a worker."""

from dataclasses import dataclass, field

from verify.model.options import Options
from verify.model.target import Target
from verify.timing.timings import Benchmark

PEERS = ("eager", "compile")
DECODER = "decoder"  # stands in an op's place for the whole steps of a model


@dataclass(frozen=True)
class Job:
    """What one worker times: a kernel, or the decoder on each backend."""

    targets: tuple[Target, ...]
    options: Options = field(default_factory=Options)
    sizes: tuple[tuple[str, int], ...] = ()  # by axis, in place of the default ones
    peers: tuple[str, ...] = PEERS
    for_a_plot: bool = False  # add smaller sizes

    @property
    def target(self) -> Target:
        return self.targets[0]


@dataclass(frozen=True)
class Piece:
    """One pass at one size."""

    size: int  # its place among the job's
    label: str  # "8192x8192-float32-forward"
    backward: bool
    only_plotted: bool

    def name(self, target: Target) -> str:
        return f"{target.name}-{self.label}"


class Untimed(Exception):
    """`wrong` if the kernel is at fault, `fatal` if its process is unusable. With no `why` there is nothing to time."""

    def __init__(self, why: str = "", wrong: bool = False, fatal: bool = False) -> None:
        super().__init__(why, wrong, fatal)
        self.why, self.wrong, self.fatal = why, wrong, fatal

    def __str__(self) -> str:
        return self.why


Timed = Benchmark | Untimed
