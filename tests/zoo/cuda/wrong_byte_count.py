"""An mbarrier expects more bytes than the copies bring."""

import _hopper

faulty, twin = _hopper.both("wrong_byte_count")
reference, inputs = _hopper.reference, _hopper.examples()
dtypes, fixed_shapes, fail_on = ["float16"], True, "stated"
expected = "crash"
symptom = "deadlock"
needs_emulator = True
