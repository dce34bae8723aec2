"""A reference that returns what `multinomial` drew says exactly how likely each token is."""

import functools
import math
from collections.abc import Iterator

import torch

from verify.errors import raise_if_out_of_memory
from verify.model.outputs import Output, Role
from verify.oracle.chance import FALSE_ALARM
from verify.oracle.formats import roundoff
from verify.oracle.tape.arithmetic import Arithmetic, Decisions, Tensors
from verify.oracle.tape.graph import leaf
from verify.oracle.tape.kinds import Kind, holds_floats
from verify.oracle.tape.lowering import with_leaves
from verify.oracle.tape.program import Instruction, Program
from verify.oracle.tape.replay import replay
from verify.oracle.tape.slices import part, whole_box
from verify.oracle.witnesses.source import Compute, on_other_inputs
from verify.oracle.witnesses.traced import Trace, trace_of

_FIRST_TAG, _MOST_TOKENS = 2**30, 2**22
_LOOKUPS = ("gather", "index", "index_select", "take")
_VARIANTS = 12
_LEAST_NUDGE = 2.0**-12
_STEADY = 0.01  # of a row's mass, which rounding may move


class _Tagging(Arithmetic):
    """Replays a tape whose draws are tags. One that is looked up in a table stays a tag, and the table is noted."""

    def __init__(self, device: torch.device, decisions: Decisions) -> None:
        super().__init__(device, decisions)
        self.tables: dict[int, torch.Tensor] = {}  # by the first tag of the call that was looked up

    def compute(self, instruction: Instruction, operands: Tensors, is_a_slice: bool = False) -> Tensors:
        step = instruction.step
        tagged = [not x.is_floating_point() and x.numel() > 0 and int(x.max()) >= _FIRST_TAG for x in operands]
        if step.name in _LOOKUPS and tagged == [False, True]:
            table, tags = operands
            self.tables[int(tags.min())] = table.reshape(-1, table.shape[-1])
            return [tags.reshape(step.shapes[0])]
        if any(tagged) and (step.kind is not Kind.MOVE or torch.Tag.pointwise in getattr(step.op, "tags", ())):
            raise LookupError("it computes with what it drew")
        return super().compute(instruction, operands, is_a_slice)


def _chances(trace: Trace, output: Output, turn: int) -> torch.Tensor | None:
    """A row for each element of the output, with each token's chance. None unless each is one draw of its own."""
    draws = trace.tape.draws
    if not trace.shows_everything or any(x.name != "multinomial" or x.drawn.shape[-1] != 1 for x in draws):
        return None
    tags, firsts, count = {}, [], 0
    for draw in draws:
        tags[draw.drawn] = leaf(_FIRST_TAG + count + torch.arange(draw.drawn.numel).view(draw.drawn.shape))
        firsts.append(_FIRST_TAG + count)
        count += draw.drawn.numel
    weights = {Output(Role.RETURNED, f"weights {at}"): draw.operands[0] for at, draw in enumerate(draws)}
    tagging = _Tagging(trace.device, Decisions({}, trace.tape.steering, turn))
    try:
        made = replay(Program(with_leaves({output: trace.values[output], **weights}, tags, trace.device)), tagging)
    except Exception as error:  # it does more with its draws than hand them back
        raise_if_out_of_memory(error)
        return None
    whole = {name: part(each, whole_box(each.shape)) for name, each in made.items()}
    places = whole[output].flatten().long() - _FIRST_TAG
    is_each_once = count and places.sort().values.equal(torch.arange(count, device=places.device))
    if not is_each_once or any(decision.is_pick for decision in tagging.decisions.dissent):
        return None
    parts = [_by_token(whole[name].double(), tagging.tables.get(at)) for name, at in zip(weights, firsts, strict=True)]
    if len(known := [each for each in parts if each is not None]) < len(parts):
        return None
    width = max(rows.shape[1] for rows in known)
    chances = torch.cat([_padded(each, width) for each in known])[places]
    return chances / chances.sum(1, keepdim=True)


def _by_token(weights: torch.Tensor, table: torch.Tensor | None) -> torch.Tensor | None:
    rows = weights.reshape(-1, weights.shape[-1])
    if table is None:
        return rows
    if table.is_floating_point() or table.shape[1] != rows.shape[1] or len(table) not in (1, len(rows)):
        return None
    if table.min() < 0 or table.max() > _MOST_TOKENS:
        return None
    return rows.new_zeros(len(rows), int(table.max()) + 1).scatter_add_(1, table.long().expand(rows.shape), rows)


def _padded(rows: torch.Tensor, width: int) -> torch.Tensor:
    return torch.nn.functional.pad(rows, (0, width - rows.shape[1]))


class Categorical:
    def __init__(self, compute: Compute, output: Output, chances: torch.Tensor, dtype: torch.dtype) -> None:
        self._compute, self._output, self.chances = compute, output, chances
        self._nudge = max(_LEAST_NUDGE, 4 * roundoff(dtype))
        self._scores: list[torch.Tensor] = []

    @classmethod
    def of(cls, compute: Compute, trace: Trace, output: Output, dtype: torch.dtype) -> "Categorical | None":
        if holds_floats(trace.native[output].dtype) or (chances := _chances(trace, output, 0)) is None:
            return None
        return cls(compute, output, chances, dtype)

    def _nudged(self, generator: torch.Generator, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.ndim and tensor.numel() == len(self.chances) * tensor.shape[-1]:
            self._scores.append(tensor.reshape(len(self.chances), -1))
        moves = torch.rand(tensor.shape, generator=generator, device="cpu").to(tensor.device)
        return (tensor * (1 + self._nudge * (2 * moves - 1))).to(tensor.dtype)

    def _variants(self) -> Iterator[torch.Tensor | None]:
        """The chances as rounding could leave them: a cut-off or a tie may fall another way."""
        for turn in range(1, _VARIANTS + 1):
            self._scores, generator = [], torch.Generator().manual_seed(turn)
            try:
                trace = trace_of(on_other_inputs(self._compute, functools.partial(self._nudged, generator)))
            except Exception as error:  # the nudge has taken an input out of its domain
                raise_if_out_of_memory(error)
                continue
            yield _chances(trace, self._output, turn)

    def _of(self, chances: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        inside = (tokens >= 0) & (tokens < chances.shape[1])
        return chances.gather(1, tokens.where(inside, 0)) * inside

    def impossible(self, tokens: torch.Tensor) -> torch.Tensor:
        """`tokens` has a row for each element, and a column for each call. True where none could have been drawn."""
        never = self._of(self.chances, tokens) == 0
        possible = self.chances > 0
        if never.any():
            for variant in self._variants():
                if variant is None:
                    return torch.zeros_like(never)
                width = max(possible.shape[1], variant.shape[1])
                possible = _padded(possible, width) | _padded(variant > 0, width)
                if not (never := never & ~self._of(possible, tokens)).any():
                    break
        if never.any():
            for scores in self._scores:  # a token that ties with a possible one is as possible
                if scores.shape[1] >= possible.shape[1] > 1:
                    known, inside = _padded(possible, scores.shape[1]), (tokens >= 0) & (tokens < scores.shape[1])
                    for row, call in (never & inside).nonzero().tolist():
                        never[row, call] = not (known[row] & (scores[row] == scores[row, tokens[row, call]])).any()
        return never

    def _places(self, tokens: torch.Tensor) -> torch.Tensor:
        """Where each token lies among its row's, from the least likely at 0 to the likeliest at 1. Uniform, if fair."""
        ordered, order = self.chances.sort(dim=1, stable=True)
        ends = torch.empty_like(ordered).scatter_(1, order, ordered.cumsum(1))
        within = torch.rand(tokens.shape, generator=torch.Generator().manual_seed(0), dtype=ends.dtype, device="cpu")
        return self._of(ends, tokens) - self._of(self.chances, tokens) * within.to(ends.device)

    def tilt(self, tokens: torch.Tensor) -> tuple[float, float, int] | None:
        """A share of the mass, the share of the tokens that lie in it, and their count, if chance cannot explain that.

        By the inequality of Dvoretzky, Kiefer and Wolfowitz, in the rows whose chances rounding hardly moves.
        """
        places = self._places(tokens)
        if _tilt_of(places) is None:
            return None
        is_steady = torch.ones_like(places[:, 0], dtype=torch.bool)
        for variant in self._variants():
            if variant is None:
                return None
            width = max(self.chances.shape[1], variant.shape[1])
            is_steady &= (_padded(variant, width) - _padded(self.chances, width)).abs().sum(1) <= 2 * _STEADY
        return _tilt_of(places[is_steady])


def _tilt_of(places: torch.Tensor) -> tuple[float, float, int] | None:
    if not (count := places.numel()):
        return None
    ordered = places.flatten().sort().values
    seen = (torch.arange(count, device=places.device) + 0.5) / count
    worst = int((gaps := (seen - ordered).abs()).argmax())
    is_off = gaps[worst] > math.sqrt(math.log(2 / FALSE_ALARM) / (2 * count)) + 2 * _STEADY
    return (float(ordered[worst]), float(seen[worst]), count) if is_off else None
