"""A stage is released before the wait for the wgmma that reads it."""

import _hopper

faulty, twin = _hopper.both("early_refill")
reference, inputs = _hopper.reference, _hopper.examples()
dtypes, fixed_shapes, fail_on = ["float16"], True, "stated"
expected = "races"
symptom = "buffer refilled while in use"
needs_emulator = True
