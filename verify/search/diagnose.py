"""Names the cause: changes one factor of the shrunk case at a time, and sees which change makes it pass."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from verify.cases.case import Argument, Case
from verify.cases.signature import Signature
from verify.cases.specs import Choice
from verify.checks.outcome import Failure
from verify.search.diagnose_sizes import size_factor
from verify.search.diagnose_values import RARE_VALUES, tf32_factor, value_factors
from verify.search.factors import Factor, Passes, cured, listed, with_sign_held
from verify.search.tester import Tester

_STRIDED = ("transposed", "stepped", "padded")


def _layouts(case: Case, passes: Passes, refusal: bool) -> Iterator[Factor]:
    for arg in case.tensors:
        if arg.layout == "contiguous" or arg.same_as or not passes(case.with_arg(arg.name, layout="contiguous")):
            continue
        same = f"The same values pass when {arg.name} is contiguous."

        def only(case: Case, layout: str = arg.layout) -> Case:
            return case.with_args(lambda other: other.layout == layout, layout="contiguous")

        if arg.layout == "far" and passes(case.with_arg(arg.name, layout="sliced")):
            cause = f"offsets past 2^31 in {arg.name}, which do not fit 32 bits. {same}"
            yield Factor("far", cause, f"{arg.name} with offsets past 2^31", only)
        elif arg.layout == "offset":
            cause = f"the storage offset of {arg.name}, which leaves it unaligned. It passes at offset 0."
            yield Factor("offset", cause, f"{arg.name} at an odd storage offset", only)
        else:
            roomy = case.with_sizes({name: max(size, 2) for name, size in case.axes})
            every = refusal and not any(passes(roomy.with_arg(arg.name, layout=layout)) for layout in _STRIDED)
            refused = f"every non-contiguous {arg.name}" if every else f"{arg.layout} {arg.name}"
            cure = only if refusal and not every else lambda case: case.with_tensors(layout="contiguous")
            yield Factor("strides", f"the strides of {arg.name}. {same}", refused, cure)
    if case.upstream != ("contiguous",) and passes(replace(case, upstream=("contiguous",))):
        cause = "the strides of the upstream gradient. The same values pass when it is contiguous."
        tag = "upstream"
        if case.upstream == ("far",) and passes(replace(case, upstream=("sliced",))):
            tag, cause = "far", cause.replace("the strides of", "offsets past 2^31 in")
        yield Factor(tag, cause, "a non-contiguous upstream gradient", lambda c: replace(c, upstream=("contiguous",)))
    for arg in case.tensors:
        if arg.same_as and passes(case.with_arg(arg.name, same_as="")):
            twice = f"one tensor passed as both {arg.same_as} and {arg.name}"
            yield Factor("alias", f"{twice}. It passes with two.", twice, lambda c: c.with_tensors(same_as=""))


def _dtypes(case: Case, signature: Signature, passes: Passes, explained: bool) -> Iterator[Factor]:
    good = [dtype for dtype in signature.dtypes if dtype != case.dtype and passes(replace(case, dtype=dtype))]
    # A small error that has another cause is merely too small for a half type to show.
    if good and not (explained and "16" not in case.dtype and all("16" in dtype for dtype in good)):
        bad = [dtype for dtype in signature.dtypes if dtype not in good]

        def cure(case: Case) -> Case:
            return case if case.dtype in good else replace(case, dtype=good[case.seed % len(good)])

        yield Factor("dtype", f"the dtype. It fails in {listed(bad)} and passes in {listed(good)}.", listed(bad), cure)


def _options(case: Case, signature: Signature, passes: Passes) -> Iterator[Factor]:
    for slot, arg in zip(signature.calls[case.form].slots, case.args, strict=True):
        values = slot.spec.values[:8] if isinstance(slot.spec, Choice) else ()
        others = [value for value in dict.fromkeys(values) if value != arg.shown]
        if good := [value for value in others if passes(case.with_arg(arg.name, shown=value))]:

            def cure(case: Case, name: str = arg.name, good: list[str] = good) -> Case:
                return case.with_args(
                    lambda a: a.name == name and a.shown not in good, shown=good[case.seed % len(good)]
                )

            what = f"{arg.name}={arg.shown}"
            yield Factor(f"option {arg.name}", f"{what}. It passes with {arg.name}={good[0]}.", what, cure)


def _grad_modes(case: Case, passes: Passes, in_backward: bool) -> Iterator[Factor]:
    def needing(args: list[Argument]) -> str:
        return listed([arg.name for arg in args]) if args else "no input"

    wanted = [arg for arg in case.tensors if arg.grad]
    if case.no_grad and passes(replace(case, no_grad=False)):
        what = "a call under torch.no_grad"
        yield Factor("grad mode", f"{what}. It passes with gradients on.", what, lambda c: replace(c, no_grad=False))
    elif len(wanted) < len(case.tensors) and passes(case.with_tensors(grad=True)):
        what = f"a call in which {'only ' * bool(wanted)}{needing(wanted)} requires a gradient"
        yield Factor("grad mode", f"{what}. It passes when all do.", what, lambda c: c.with_tensors(grad=True))
    elif wanted and not in_backward and passes(case.with_tensors(grad=False)):
        what = f"a gradient for {needing(wanted)}"
        yield Factor("grad mode", f"{what}. It passes with none.", what, lambda c: c.with_tensors(grad=False))


def _other_than_sizes(case: Case, signature: Signature, passes: Passes, refusal: bool, backward: bool) -> list[Factor]:
    factors = [
        *_layouts(case, passes, refusal),
        *value_factors(case, signature, passes),
        *_options(case, signature, passes),
        *_grad_modes(case, passes, backward),
    ]
    return [*factors, *_dtypes(case, signature, passes, explained=bool(factors))]


def factors_of(tester: Tester, case: Case, failure: Failure, refusal: bool, cures: list[Factor]) -> list[Factor]:
    """`cures` keep the faults that are known from standing in for this one."""
    signature = tester.signature
    # A failure that only some values bring out passes now and then by luck, which would look like a cause.
    numeric = failure.family in ("result", "gradient") and "huge" not in case.probes
    steady = not numeric or (not failure.by_chance and all(tester.shows_on_seeds(case, failure, 4)))
    turns = 1 if steady or case.elements > 2**16 else 10 if case.elements <= 4096 else 5
    # And one that hardly any other values bring out would seem to be cured by whatever draws them anew.
    rare = turns > 1 and not failure.by_chance and sum(tester.shows_on_seeds(case, failure, turns)) < 2
    of_values = [cure for cure in cures if cure.tag in ("positive", "negative", "precision")]

    def judged_by(test: Callable[[Case, Failure], bool]) -> Passes:
        def passes(other: Case) -> bool:
            seeded = (replace(cured(signature, other, of_values), seed=other.seed + turn) for turn in range(turns))
            return signature.resolve(other) != case and all(test(each, failure) for each in seeded)

        return passes

    def search(passes: Passes, lenient: Passes | None = None) -> list[Factor]:
        factors: list[Factor] = []
        for test in filter(None, (passes, lenient)) if "huge" not in case.probes else ():
            factors = factors or _other_than_sizes(case, signature, test, refusal, failure.backward)
        if rare:
            return [factor for factor in factors if factor.tag not in ("positive", "negative")]
        size = size_factor(with_sign_held(case, factors), signature, passes, [factor.tag for factor in factors])
        return factors if size is None else [*factors, size]

    if refusal:
        return search(judged_by(tester.gets_further))
    if numeric and (tf32 := tf32_factor(case, judged_by(tester.passes))):
        return [tf32]
    # With two faults in one kernel, a change may only turn a NaN into some other wrong number.
    factors = search(judged_by(tester.passes), judged_by(tester.gets_further) if numeric else None)
    # More elements are more chances of such a value, so a threshold may be no more than that.
    if not steady and not failure.by_chance and all(factor.tag == "large" for factor in factors):
        return [*factors, RARE_VALUES]
    if factors or failure.check not in ("launch", "crash"):
        return factors
    reworded = {"It passes": "This error goes", "The same values pass": "This error goes", "and passes": "and not"}
    pattern = re.compile("|".join(reworded))
    factors = search(judged_by(tester.gets_further))
    return [replace(factor, cause=pattern.sub(lambda said: reworded[said[0]], factor.cause)) for factor in factors]
