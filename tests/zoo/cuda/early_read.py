"""The warpgroup multiplies a stage with no wait for the copy that fills it."""

import _hopper

faulty, twin = _hopper.both("early_read")
reference, inputs = _hopper.reference, _hopper.examples()
dtypes, fixed_shapes, fail_on = ["float16"], True, "stated"
expected = "races"
symptom = "access before a copy has landed"
needs_emulator = True
