"""`verify.assert_close`: the oracle on its own, for people who write their own tests."""

from collections.abc import Callable
from typing import Any

import torch

from verify.errors import unknown
from verify.model.symptoms import Symptom
from verify.oracle.compare import compare, unlike
from verify.oracle.comparers.base import Precision
from verify.oracle.envelope import Convert, Envelope, Results
from verify.oracle.witnesses.traced import trace_of
from verify.problem.callee import returned
from verify.report.failures import failure_text, mismatch_text
from verify.torch_private import tree_leaves, tree_map


def assert_close(
    got: Any,
    reference: Callable[..., Any],
    *inputs: Any,
    rtol: float | None = None,
    atol: float | None = None,
    precision: str | None = None,
) -> None:
    """Raise AssertionError unless `got` is `reference(*inputs)`, to within what rounding can explain.

    Args:
        got: What the kernel returned.
        reference: The torch function that it should match. It is called on copies of the inputs.
        *inputs: The arguments that the kernel was given.
        rtol: A relative tolerance, in place of the one that the oracle measures.
        atol: An absolute tolerance, in place of the one that the oracle measures.
        precision: With `"tf32"`, matrix products may round their operands to tf32.
    """
    __tracebackhide__ = True
    if precision not in (None, "tf32"):
        raise unknown("precision", precision, ["tf32"])

    def compute(convert: Convert) -> Results:
        copies = tree_map(lambda x: convert(x).detach().clone() if isinstance(x, torch.Tensor) else x, inputs)
        with torch.no_grad():
            return returned(reference(*copies))

    trace = trace_of(compute)
    if not (native := trace.native):
        raise AssertionError("the reference returns no tensor")
    results = {output: value.detach() for output, value in returned(got).items()}
    for failure in unlike(results, native):
        if failure.symptom is not Symptom.DEVICE:  # a test may well keep its reference on the CPU
            raise AssertionError(failure_text(failure))
    dtypes = [leaf.dtype for leaf in tree_leaves(inputs) if isinstance(leaf, torch.Tensor)]
    envelope = Envelope(compute, trace, dtypes, Precision(rtol, atol, precision == "tf32"))
    if envelope.is_open:
        raise AssertionError("the reference writes through repeated indices, so torch leaves its result open")
    if mismatch := compare(envelope, results).mismatch:
        raise AssertionError(mismatch_text(mismatch))
