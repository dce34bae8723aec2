"""A block exits while its peer may still arrive at an mbarrier in its shared memory."""

import _hopper

faulty, twin = _hopper.both("early_exit")
reference, inputs = _hopper.reference, _hopper.examples()
dtypes, fixed_shapes, fail_on = ["float16"], True, "stated"
expected = "races"
symptom = "shared memory of a block that is not running"
needs_emulator = True
