"""Counts the kernels that torch's own ops would launch, which may come between two emulated ones."""

from verify.torch_private import Op, name_of

UNWRITTEN = frozenset({"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "empty_permuted"})

count = 0


def note(op: Op) -> None:
    global count
    count += not op.is_view and name_of(op) not in UNWRITTEN
