"""The contract of cross_entropy."""

import torch.nn.functional as F

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.inputs.kinds.indices import indices
from verify.inputs.kinds.tensor import tensor
from verify.ops.common.contract import Contract, Workload

_LABELS, _SOME_IGNORED = indices("b", below="c"), indices("b", below="c", also=[-100])
_WEIGHT = tensor("c", low=0, high=4, grad=False)
_REDUCTION, _SMOOTHING = choice("mean", "sum", "none"), choice(0.1, 0.0, 1.0)

CONTRACT = Contract(
    "cross_entropy",
    F.cross_entropy,
    forms=(
        form("b c", _LABELS),
        form("b c", _SOME_IGNORED),
        form("b c", _SOME_IGNORED, reduction=_REDUCTION),
        form("b c", _SOME_IGNORED, weight=_WEIGHT, reduction=_REDUCTION),
        form("b c", _SOME_IGNORED, reduction=_REDUCTION, label_smoothing=_SMOOTHING),
        form(
            "b c", _LABELS, weight=_WEIGHT, ignore_index=choice(0, 1), reduction=_REDUCTION, label_smoothing=_SMOOTHING
        ),
        form("b c ...", indices("b ...", below="c", also=[-100]), reduction=_REDUCTION),
        form("b c d", indices("b d", below="c"), weight=_WEIGHT, reduction=_REDUCTION, label_smoothing=_SMOOTHING),
        form("c", indices("", below="c", also=[-100]), reduction=_REDUCTION),
    ),
    workloads=(
        Workload("4096x50257", form("4096 50257", indices("4096", below=50257))),
        Workload("16384x4096", form("16384 4096", indices("16384", below=4096)), "float32"),
    ),
)
