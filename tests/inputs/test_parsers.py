"""Our parsers read what we write, and turn anything else down with a UsageError."""

import contextlib
import json

from hypothesis import given, settings
from hypothesis import strategies as st

import verify
from verify.inputs.describe import describe
from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.inputs.shapes import evaluate, names_in, parse_shape, shape_of
from verify.inputs.strategies import cases
from verify.model.dtypes import FLOATS
from verify.model.options import Options
from verify.model.plan import Experiment, Extra, plan_with
from verify.model.target import Target
from verify.search.store.cases import Heading, SavedCase, saved_from_json, saved_to_json

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
SIGNATURE = describe([form("... c", verify.indices("...", below="c"), mode=choice(1, None))], FLOATS).signature
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=5,
)


def saved(case):
    target, experiment = Target("a", path="a.py", inputs=("n",)), Experiment(case, plan_with(Extra.REPEAT))
    return SavedCase(target, Options(skip=("races",), rtol=0), experiment, Heading(cause="why"))


@seeded
@given(st.text("mné_019*/+-., \t(", max_size=12) | st.text(max_size=8))
def test_any_shape_string_is_read_or_refused(text):
    with contextlib.suppress(verify.UsageError):
        axes = parse_shape(text)
        assert parse_shape(" ".join(axes)) == axes
        assert min(shape_of(axes, {name: 2 for axis in axes for name in names_in(axis)}), default=0) >= 0


@seeded
@given(st.integers(0, 99), st.integers(0, 99), st.integers(1, 9))
def test_axis_expressions(m, n, factor):
    (axis,) = parse_shape(f"{factor} * m*n + m - 1")
    assert evaluate(axis, {"m": m, "n": n}) == max(factor * m * n + m - 1, 0)
    (axis,) = parse_shape(f"m - 2*n / {factor}")
    assert evaluate(axis, {"m": m, "n": n}) == max(m - len(range(0, 2 * n, factor)), 0)


@seeded
@given(cases(SIGNATURE, 1000))
def test_a_saved_case_comes_back_whole(case):
    assert saved_from_json(json.loads(json.dumps(saved_to_json(saved(case))))) == saved(case)


@settings(seeded, max_examples=400)
@given(st.data(), JSON)
def test_a_damaged_case_is_read_or_refused(data, junk):
    holder = document = saved_to_json(saved(SIGNATURE.blank()))
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not (isinstance(holder[key], dict | list) and holder[key] and data.draw(st.booleans())):
            break
        holder = holder[key]
    holder[key] = junk
    with contextlib.suppress(verify.UsageError):
        case = saved_from_json(document).experiment.case
        assert not SIGNATURE.fits(case) or SIGNATURE.resolve(case).dtype in FLOATS
