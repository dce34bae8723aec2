"""The consumer waits for the wrong phase of an mbarrier, and so not at all in the first round."""

import _hopper

faulty, twin = _hopper.both("wrong_phase")
reference, inputs = _hopper.reference, _hopper.examples()
dtypes, fixed_shapes, fail_on = ["float16"], True, "stated"
expected = "races"
symptom = "access before a copy has landed"
needs_emulator = True
