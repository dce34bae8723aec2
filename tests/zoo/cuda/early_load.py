"""A dependent launch loads the result of the kernel before it with no wait for that kernel."""

import _hopper

faulty, twin = _hopper.both("early_load")
reference, inputs = _hopper.reference, _hopper.examples()
dtypes, fixed_shapes, fail_on = ["float16"], True, "stated"
expected = "races"
symptom = "access before the dependency wait"
needs_emulator = True
