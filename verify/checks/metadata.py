"""metadata: the result has the reference's structure, shapes, dtypes and device."""

from collections.abc import Iterator

from verify.checks.needs import needs, oracle
from verify.checks.trial import Trial
from verify.model.failure import Failure
from verify.oracle.compare import unlike


@needs(oracle)
def same_metadata(trial: Trial) -> Iterator[Failure]:
    return unlike(trial.first.live, trial.reference.native)
