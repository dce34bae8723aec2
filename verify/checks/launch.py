"""launch: the kernel compiles, and the device takes its grid, its block and its shared memory.

With no GPU the emulators apply the limits. On a GPU the driver does, and also reports the crashes of a running kernel.
"""

from verify.model.failure import Failure
from verify.model.outcome import Outcome, Status
from verify.model.symptoms import Check, Symptom
from verify.modes.exceptions import driver_symptom, summary


def driver_failure(error: BaseException, backward: bool) -> Outcome:
    symptom = driver_symptom(error)
    # A launch that is turned down leaves the device usable. Any other error may stick.
    fatal = symptom is None or symptom.check is not Check.LAUNCH
    failure = Failure(symptom or Symptom.FAILED_LAUNCH, summary(error), backward=backward, from_the_driver=True)
    return Outcome(Status.RAN, (failure,), fatal=fatal)
