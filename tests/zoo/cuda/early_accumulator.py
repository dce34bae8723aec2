"""The last wgmma is not waited for before its sums are written out."""

import _hopper

faulty, twin = _hopper.both("early_accumulator")
reference, inputs = _hopper.reference, _hopper.examples()
dtypes, fixed_shapes, fail_on = ["float16"], True, "stated"
expected = "races"
symptom = "accumulator used before its wait"
needs_emulator = True
