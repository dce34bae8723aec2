"""metadata: the result has the reference's structure, shapes, dtypes and device."""

from collections.abc import Iterator

from verify.checks.outcome import Claim, Failure
from verify.checks.trial import Trial


def same_metadata(trial: Trial) -> Iterator[Failure]:
    got, expected = trial.first.live, trial.reference.native
    # In-place kernels often return nothing where torch returns the argument; what they write is judged all the same.
    in_place = any(name.endswith("after the call") for name in expected)
    ours, theirs = ([name for name in side if name.startswith("out") and " " not in name] for side in (got, expected))
    if set(ours) != set(theirs) and not (in_place and not (ours and theirs)):
        listed = [", ".join(names) or "no tensor" for names in (ours, theirs)]
        yield Failure("metadata", "structure", f"the kernel returns {listed[0]}; the reference returns {listed[1]}")
    for name in (name for name in expected if name in got):
        shape, wanted = tuple(got[name].shape), tuple(expected[name].shape)
        if shape != wanted:
            claim = Claim("shape", name, expected=wanted)
            yield Failure("metadata", "shape", f"{name} has shape {shape}, should have {wanted}", claim)
        dtypes = [str(side[name].dtype).removeprefix("torch.") for side in (got, expected)]
        if dtypes[0] != dtypes[1]:
            claim = Claim("dtype", name, expected=dtypes[1])
            yield Failure("metadata", "dtype", f"{name} is {dtypes[0]}, should be {dtypes[1]}", claim)
        if got[name].get_device() != expected[name].get_device() and got[name].ndim:
            yield Failure(
                "metadata", "device", f"{name} is on {got[name].device}, should be on {expected[name].device}"
            )
