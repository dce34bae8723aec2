import pytest
import torch
import torch.nn.functional as F
from hypothesis import strategies as st

import verify
from verify.inputs.fixed_list import fixed_list
from verify.model.options import Options
from verify.model.target import Target
from verify.problem.definition import Definition
from verify.workers.host import Host


def f(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def ints(high, *shape, dtype=torch.int64):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(1), dtype=dtype)


def loaded(reference, *inputs, options=None, **kwargs):
    host = Host()
    host.load(Target("k"), options or Options(), Definition(reference, reference, inputs, kwargs))
    return host.candidate.problem.inputs


def inferred(reference, *inputs, **kwargs):
    return loaded(reference, *inputs, **kwargs).signature.inferred.replace("verify.", "").replace('"', "'")


@pytest.mark.parametrize(
    ("reference", "inputs", "expected"),
    [
        (torch.add, (f(8, 8), f(8, 8)), "'m n', 'm n'"),
        (torch.add, (f(4, 1), f(1, 6)), "'m 1', '1 n'"),
        (torch.matmul, (f(8, 8), f(8, 8)), "'m n', 'n k'"),
        (torch.relu, (f(1, 8),), "'m n'"),
        (torch.relu, (f(),), "''"),
        (torch.trace, (f(5, 7),), "'m n'"),
        (torch.linalg.det, (f(5, 5),), "'m m'"),
        (lambda a, b, c: a * b + c, (f(4, 4, 4, 4),) * 3, "'m n k a', 'm n k a', 'm n k a'"),
        (lambda x: x @ torch.ones(3, 2, device=x.device), (f(5, 3),), "'m 3'"),
        (lambda x: x.view(-1, 4).sum(1), (f(24),), "'m', sizes={'m': sizes(multiple_of=4)}"),
        (lambda x: F.max_pool1d(x, 11), (f(2, 40),), "'m n', sizes={'n': sizes(min=11)}"),
        (lambda x, y: x.chunk(2, -1)[0] * y, (f(5, 12), f(5, 6)), "'m 2*n', 'm n'"),
        (lambda x: x * x.max().item(), (f(5, 6),), "'m n'"),
        (F.conv_transpose1d, (f(2, 40, 1000), f(40, 6, 3)), "'m n k', 'n a b'"),
        (lambda x: F.conv_transpose1d(x, torch.ones(40, 6, 3, device=x.device)), (f(2, 40, 1000),), "'m 40 n'"),
    ],
)
def test_axes(reference, inputs, expected):
    assert inferred(reference, *inputs) == expected


@pytest.mark.parametrize(
    ("reference", "inputs", "expected"),
    [
        (lambda x, n: x * 2, (f(6, 7), 42), "'m n', size_of('m*n')"),
        (lambda x, rows: x * 2, (f(2, 3, 7), 6), "'m n k', size_of('m*n')"),
        (lambda x, rows, cols: x * 2, (f(8, 9), 8, 9), "'m n', size_of('m'), size_of('n')"),
        (lambda x, rows, cols: x * 2, (f(8, 8), 8, 8), "'m m', size_of('m'), size_of('m')"),
        (lambda x, rows, cols: x * 2, (f(4, 8), 4, 8), "'4 m', 4, size_of('m')"),
        (lambda x, dim: x.sum(dim), (f(2, 5, 6), 2), "'m n k', 2"),
        (lambda x, BLOCK: x * 2, (f(5, 64), 64), "'m 64', 64"),
        (lambda x, row_stride: x * 2, (f(5, 8), 8), "tensor('m n', layouts=['contiguous']), size_of('n')"),
    ],
)
def test_numbers_that_follow_the_shapes(reference, inputs, expected):
    assert inferred(reference, *inputs) == expected


@pytest.mark.parametrize(
    ("reference", "inputs", "expected"),
    [
        (F.cross_entropy, (f(9, 9), ints(9, 9)), "'m n', indices('m', below='n', also=[-100])"),
        (F.cross_entropy, (f(4, 7), torch.arange(4)), "'m n', indices('m', below='n', also=[-100])"),
        (
            lambda x, y: F.cross_entropy(x, y, ignore_index=255),
            (f(4, 7), torch.tensor([3, 255, 0, 3])),
            "'m n', indices('m', below='n', also=[255])",
        ),
        (F.embedding, (ints(3, 4, 6), f(50, 8)), "indices('m n', below='k'), 'k a'"),
        (lambda x, i: x[i], (f(9), torch.tensor([2, -4, 2])), "'m', indices('n', below='m', also=[-1])"),
        (lambda x, i: x.gather(1, i), (f(6, 9), ints(3, 6, 4)), "'m n', indices('m k', below='n')"),
        (lambda i: F.one_hot(i, 10), (ints(4, 30),), "indices('m', below='10')"),
        (torch.where, (f(5, 6) > 0, f(5, 6), f(5, 6)), "tensor('m n', dtype='bool'), 'm n', 'm n'"),
        (torch.neg, (ints(100, 999, dtype=torch.int8),), "tensor('m', dtype='int8', low=0, high=99)"),
        (torch.log, (f(5).abs(),), "tensor('m', low=0)"),
        (torch.exp, (f(5).abs(),), "'m'"),
        (torch.asin, (f(5).tanh(),), "tensor('m', low=-1, high=1)"),
        (torch.mul, (f(5).half(), f(5)), "'m', tensor('m', dtype='float32')"),
        (torch.mul, (f(5).requires_grad_(), f(5)), "'m', tensor('m', grad=False)"),
    ],
)
def test_values(reference, inputs, expected):
    assert inferred(reference, *inputs) == expected


def test_keywords_and_out():
    signature = loaded(torch.add, f(5, 6), f(5, 6), alpha=0.5, out=torch.zeros(5, 6)).signature
    assert signature.inferred == '"m n", "m n", kwargs={"alpha": 0.5, "out": "m n"}, mutates=[\'out\']'
    assert [slot.key for slot in signature.overloads[0].slots if slot.mutable] == ["out"]


def test_fixed_shapes():
    assert inferred(torch.matmul, f(4, 5), f(5, 6), options=Options(fixed_shapes=True)) == "'4 5', '5 6'"


def drawn(inputs):
    cases = [each.case for each in fixed_list(inputs.signature, 256, 40, huge=False)]
    return [list(inputs.values(case).values()) for case in cases if 0 not in case.sizes.values()]


@pytest.mark.parametrize(
    ("index", "holds"),
    [([0, 2, 3, 7, 9], lambda i: (i.diff() >= 0).all()), ([3, 0, 4, 1, 2], lambda i: len(i.unique()) == len(i))],
    ids=["rising", "distinct"],
)
def test_the_order_of_indices_is_kept_at_every_size(index, holds):
    indices = [i for _, i in drawn(loaded(lambda x, i: x[i], f(10), torch.tensor(index)))]
    assert len({len(i) for i in indices}) > 2
    assert all(map(holds, indices))


@pytest.mark.parametrize(
    ("example", "holds"),
    [
        (f(6, 6).triu(), lambda x: x.equal(x.triu())),
        (f(6, 6) + f(6, 6).T, lambda x: x.equal(x.T)),
        (f(6, 6).sign(), lambda x: x.abs().eq(1).all()),
        (torch.ones(6, 6).tril(), lambda x: x.equal(x.tril()) and x.equal(x * x)),
        (f(6, 6).softmax(-1), lambda x: (x.float().sum(-1) - 1).abs().lt(0.01).all()),
    ],
    ids=["triangular", "symmetric", "signs", "causal mask", "probabilities"],
)
def test_structure_is_kept_at_every_size(example, holds):
    values = [x for x, _ in drawn(loaded(torch.mul, example, f(6, 6))) if x.numel()]
    assert len({x.shape for x in values}) > 2
    assert all(map(holds, values))


def test_what_is_printed_can_be_pasted():
    def loss(x, y, reduction):
        return F.cross_entropy(x, y, reduction=reduction)

    text = loaded(loss, f(9, 5), ints(5, 9), reduction="sum").signature.inferred
    report = eval(f"verify.check(loss, loss, {text}, examples=5)", {"verify": verify, "loss": loss, "st": st})
    assert report.verdict == "pass"


def per_segment(x, offsets):
    return torch.stack([part.sum(0) for part in x.split(offsets.diff().tolist())])


def paged(cache, table, lengths):
    return torch.stack([cache[pages].flatten()[:length].sum() for pages, length in zip(table, lengths, strict=True)])


def through_requests(cache, table, requests, lengths):
    return torch.stack([cache[table[requests[row], :length]].sum(0) for row, length in enumerate(lengths.tolist())])


def write_slots(cache, slots, rows):
    cache[slots[slots >= 0]] = rows[slots >= 0]


def front_scaled(x, gains):
    front, rest = x.split([len(gains), x.shape[1] - len(gains)], 1)
    return torch.cat([front * gains, rest], 1)


TABLE = torch.tensor([[7, 19, 2, 11], [0, 13, 5, 16], [9, 3, 18, 14]])


@pytest.mark.parametrize(
    ("reference", "inputs", "parts"),
    [
        (per_segment, (f(40, 6), torch.tensor([0, 9, 30, 40])), ["'m n', offsets('k+1', total='m'"]),
        (lambda x, n: x * n.repeat_interleave(n), (f(12), torch.tensor([5, 0, 7])), ["counts('n', total='m'"]),
        (paged, (f(20, 8), TABLE, torch.tensor([19, 32, 5])), ["indices('k a', below='m'", "low=1, below='n*a+1'"]),
        (
            through_requests,
            (f(20, 8), TABLE, torch.tensor([2, 0]), torch.tensor([3, 1])),
            ["indices('k a', below='m'", "indices('b', below='k')", "indices('b', low=1, below='a+1'"],
        ),
        (write_slots, (f(30, 6), torch.tensor([4, -1, 17, 9]), f(4, 6)), ["unique=True, also=[-1]", "mutates=[0]"]),
        (front_scaled, (f(6, 16), f(16)), ["'m n+k-1', 'n'"]),
        (lambda q, k: q * k.repeat_interleave(q.shape[1] // k.shape[1], 1), (f(7, 8), f(7, 2)), ["'m n*k', 'm k'"]),
        (F.scaled_dot_product_attention, (f(2, 3, 9, 8),) * 3, ["'m n b a', 'm n b c'"]),
    ],
    ids=["offsets", "counts", "pages", "requests", "slots", "a part", "a ratio", "keys and values"],
)
def test_structures_are_recognised(reference, inputs, parts):
    text = inferred(reference, *inputs)
    assert all(part in text for part in parts), text


def test_the_domain_is_also_learnt_from_what_is_written_in_place():
    def step(p, v):
        p.div_(v.sqrt())

    assert "tensor('m', low=0)" in inferred(step, f(9), f(9).abs())
