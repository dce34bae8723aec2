"""A new form of a built-in op must not push other cases off its fixed list."""

import pytest

from verify.inputs.describe import describe
from verify.inputs.fixed_list import fixed_list
from verify.ops import contract_of, op_names
from verify.search import explorer, phases


@pytest.mark.parametrize("op", op_names())
def test_the_whole_list_of_a_built_in_op_is_run(op):
    contract = contract_of(op)
    inputs = describe(contract.forms + contract.rare_forms, ["float32", "float16", "bfloat16", "float64"])
    assert len(fixed_list(inputs.signature, explorer.MAX_ELEMENTS, 10**6, huge=True)) <= phases.MOST_LISTED
