"""The fixed list of an op's forms holds the inputs that real kernels get wrong."""

from verify.inputs.describe import describe
from verify.inputs.fixed_list import fixed_list
from verify.ops import contract_of


def listed_calls(like):
    inputs = describe(contract_of(like).forms, ["float32"])
    for experiment in fixed_list(inputs.signature, 2**14, 1000, huge=False):
        if experiment.case.elements <= 2**17:
            yield list(inputs.values(experiment.case).values())


def test_block_scales_are_tried_short_and_whole():
    sizes = {tuple(weight.shape) for _, _, weight, *_ in listed_calls("linear_fp8:blocks")}
    past_a_block = [(n, k) for n, k in sizes if min(n, k) > 128]
    assert any(n % 128 and k % 128 and k % 16 == 0 for n, k in past_a_block)
    assert any(n % 2 and k % 2 for n, k in past_a_block)
    assert any(n and k and n % 128 == k % 128 == 0 for n, k in sizes)


def test_row_scales_are_tried_at_long_odd_depths():
    calls = list(listed_calls("linear_fp8:rows"))
    assert all(x_scale.shape[-1] == weight_scale.shape[-1] == 1 for _, x_scale, _, weight_scale, *_ in calls)
    assert any(x.shape[-1] > 128 and x.shape[-1] % 2 for x, *_ in calls)


def test_experts_are_tried_idle_and_with_every_token():
    counts = [offsets.diff().tolist() for *_, offsets in listed_calls("grouped_linear") if len(offsets) > 2]
    assert any(0 in each[1:-1] and each[0] and each[-1] for each in counts)
    assert any(each[0] == 0 and sum(each) for each in counts)
    assert any(max(each) == sum(each) > 128 for each in counts)
    assert any(len(each) > 32 and 0 in each for each in counts)
