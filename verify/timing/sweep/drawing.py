"""Cases as a model would have them: large, mostly round, mostly contiguous."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from verify.inputs.layouts import geometry
from verify.inputs.signature import Signature
from verify.model.case import BATCH_AXES, Case
from verify.model.layouts import Layout

_FEW = (1, 2, 4, 8, 16)
_ROUND = (64, 128, 256, 512, 768, 1024, 1536, 2048, 4096, 5120, 8192, 11008, 16384)
_SHARES = {"few": 0.2, "round": 0.6, "odd": 0.2}
_LAYOUTS = (Layout.TRANSPOSED, Layout.CHANNELS_LAST, Layout.PITCHED)
_SHARE_NOT_CONTIGUOUS = 0.25
_MOST_RESIZES = 200


@dataclass(frozen=True)
class Room:
    least_elements: int  # of the largest tensor
    most_elements: int
    most_work: int  # as `Signature.work` counts

    def holds(self, signature: Signature, case: Case) -> bool:
        """The two longest axes may cross in the result, as in an outer product."""
        crossed = math.prod(sorted(size for _, size in case.axes)[-2:])
        return max(case.elements, crossed // 4) <= self.most_elements and signature.work(case) <= self.most_work


ON_A_GPU, EMULATED = Room(2**18, 2**26, 2**36), Room(2**9, 2**14, 2**18)


def _size(rng: random.Random) -> int:
    [kind] = rng.choices(list(_SHARES), list(_SHARES.values()))
    if kind == "few":
        return rng.choice(_FEW)
    return rng.choice(_ROUND) + (rng.choice((-1, 1, 3)) if kind == "odd" else 0)


def scaled(size: int, factor: float) -> int:
    """As well or badly aligned as before."""
    rough = max(int(size * factor), 1)
    if size % 8 == 0 and rough >= 8:
        return rough - rough % 8
    return rough | 1 if size % 2 and size > 4 else rough


def _fitted(signature: Signature, case: Case, room: Room, rng: random.Random) -> Case:
    """Long axes are halved or doubled before short ones, so that a thin case stays thin."""
    for _ in range(_MOST_RESIZES):
        is_too_large = not room.holds(signature, case)
        if not is_too_large and 4 * case.elements > room.most_elements:
            break
        factor = 0.5 if is_too_large else 2
        resized = {name: signature.resolve(case.resized({name: scaled(size, factor)})) for name, size in case.axes}
        allowed = [
            name for name, each in resized.items() if each != case and (is_too_large or room.holds(signature, each))
        ]
        if not allowed:
            break
        [name] = rng.choices(allowed, [case.sizes[name] or 1 for name in allowed])
        case = resized[name]
    return case


def _with_a_layout(signature: Signature, case: Case, rng: random.Random) -> Case:
    """For every tensor that it changes, or for one of them."""
    layout = rng.choice(_LAYOUTS)
    shapes = {arg.name: arg.shape or () for arg in case.tensors}
    moved = [name for name, shape in shapes.items() if geometry(shape, layout) != geometry(shape, Layout.CONTIGUOUS)]
    if moved and layout is not Layout.CHANNELS_LAST:
        moved = [rng.choice(moved)]
    return signature.resolve(case.with_args(lambda arg: arg.name in moved, layout=layout))


def realistic_cases(signature: Signature, dtypes: Sequence[str], room: Room, seed: int) -> Iterator[Case]:
    """Without end. The earlier a form, the more often it comes."""
    rng = random.Random(seed)
    forms = [form for form in range(signature.forms) if signature.overloads[form].names] or [0]
    for number in itertools.count():
        [form] = rng.choices(forms, [1 / (1 + form) for form in forms])
        overload = signature.overloads[form]
        names = [BATCH_AXES[0], *overload.names] if overload.batched else overload.names
        case = replace(signature.blank(form), dtype=rng.choice(dtypes), seed=number)
        case = signature.resolve(case.with_sizes({name: _size(rng) for name in names}))
        for slot in overload.slots:
            if slot.options:
                case = case.with_arg(slot.name, shown=rng.choice(slot.options))
        elements = round(room.least_elements * (room.most_elements / room.least_elements) ** rng.random())
        own_room = replace(room, most_elements=min(2 * elements, room.most_elements))
        case = _fitted(signature, signature.resolve(case), own_room, rng)
        yield _with_a_layout(signature, case, rng) if rng.random() < _SHARE_NOT_CONTIGUOUS else case
