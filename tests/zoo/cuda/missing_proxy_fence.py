"""A TMA store reads what threads have just written to shared memory, with no proxy fence."""

import _hopper

faulty, twin = _hopper.both("missing_proxy_fence")
reference, inputs = _hopper.reference, _hopper.examples()
dtypes, fixed_shapes, fail_on = ["float16"], True, "stated"
expected = "races"
symptom = "missing fence"
needs_emulator = True
