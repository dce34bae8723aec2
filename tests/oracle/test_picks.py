"""top-k and its like: any order that torch leaves open passes, and a repeated or wrong index does not."""

import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import verify

SCORES, PAYLOAD = torch.tensor([1.0, 5.0, 5.0, 3.0, 5.0]), torch.arange(5.0) * 10


def routed(pick):
    def reference(scores, payload):
        values, indices = pick(scores)
        return values, indices, payload[indices]

    return reference


def results(indices):
    indices = torch.tensor(indices)
    return SCORES[indices], indices, PAYLOAD[indices]


PICKS = {
    "topk": (lambda x: x.topk(2), [[1, 2], [4, 1], [2, 4]], [[1, 1], [1, 3]]),
    "sort": (lambda x: x.sort(), [[0, 3, 1, 2, 4], [0, 3, 4, 1, 2]], [[0, 3, 1, 1, 4], [3, 0, 1, 2, 4]]),
    "stable sort": (lambda x: x.sort(stable=True), [[0, 3, 1, 2, 4]], [[0, 3, 4, 1, 2]]),
    "kthvalue": (lambda x: x.kthvalue(3), [1, 2, 4], [3]),
    "median": (lambda x: x.median(0), [1, 2, 4], [0]),
    "max": (lambda x: x.max(0), [1], [2]),
}


@pytest.mark.parametrize(("pick", "right", "wrong"), PICKS.values(), ids=PICKS)
def test_ties(pick, right, wrong):
    for indices in right:
        verify.assert_close(results(indices), routed(pick), SCORES, PAYLOAD)
    for indices in wrong:
        with pytest.raises(AssertionError, match="should be"):
            verify.assert_close(results(indices), routed(pick), SCORES, PAYLOAD)


def test_what_is_gathered_must_go_with_the_indices():
    values, indices, _ = results([4, 1])
    with pytest.raises(AssertionError, match=r"out\[2\]"):
        verify.assert_close((values, indices, PAYLOAD[[1, 2]]), routed(lambda x: x.topk(2)), SCORES, PAYLOAD)


def test_a_near_tie_may_fall_either_way():
    def reference(x):
        return (x * 0.3 + 100).topk(1).indices

    verify.assert_close(torch.tensor([0]), reference, torch.tensor([1.0, 1.000001]))
    with pytest.raises(AssertionError, match="should be 1"):
        verify.assert_close(torch.tensor([0]), reference, torch.tensor([1.0, 1.01]))


def test_a_write_through_repeated_indices_is_never_judged():
    def last_wins(out, slots, rows):
        out[slots] = rows

    def first_wins(out, slots, rows):
        for slot, row in reversed(list(zip(slots.tolist(), rows, strict=True))):
            out[slot] = row

    specs = "p", verify.indices("n", below="p"), "n"
    verify.assert_matches(first_wins, last_wins, *specs, mutates=[0], sizes={"n": verify.sizes(max=9)}, examples=60)


class SortingByBits(TorchDispatchMode):
    """As torch does on a GPU."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is not torch.ops.aten.topk.default:
            return op(*args, **kwargs or {})
        x = args[0]
        indices = op(x.masked_fill(x.isnan() & x.signbit(), -math.inf), *args[1:], **kwargs or {})[1]
        return x[indices], indices


def test_a_nan_is_the_greatest_whatever_its_sign():
    scores = torch.tensor([1.0, -math.nan, 3.0])
    with SortingByBits():
        assert scores.topk(3).indices.tolist() == [2, 0, 1]
        right, wrong = torch.tensor([1, 2, 0]), torch.tensor([1, 0, 2])
        verify.assert_close((scores[right], right), lambda x: tuple(x.topk(3)), scores)
        with pytest.raises(AssertionError, match="should be"):
            verify.assert_close((scores[wrong], wrong), lambda x: tuple(x.topk(3)), scores)
