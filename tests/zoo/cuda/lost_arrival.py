"""A stage is released to only one of the two blocks that wait for it."""

import _hopper

faulty, twin = _hopper.both("lost_arrival")
reference, inputs = _hopper.reference, _hopper.examples()
dtypes, fixed_shapes, fail_on = ["float16"], True, "stated"
expected = "crash"
symptom = "deadlock"
needs_emulator = True
