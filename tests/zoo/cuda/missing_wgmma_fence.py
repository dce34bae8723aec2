"""The first wgmma follows the clearing of its accumulators with no wgmma.fence."""

import _hopper

faulty, twin = _hopper.both("missing_wgmma_fence")
reference, inputs = _hopper.reference, _hopper.examples()
dtypes, fixed_shapes, fail_on = ["float16"], True, "stated"
expected = "races"
symptom = "missing fence"
needs_emulator = True
