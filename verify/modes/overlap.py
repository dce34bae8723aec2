"""Programmatic dependent launch: which launch a new one may overlap with.

That is the one just before it on its stream. Any other work or wait between the two means that the first has ended.
"""

from verify.model.remarks import Gap, quoted
from verify.model.symptoms import Check
from verify.modes import observation
from verify.modes.memory import torch_work
from verify.modes.observation import LatestLaunch

_ACROSS_LANGUAGES = Gap(Check.RACES, quoted("between a dependent launch and a kernel before it in another language"))


def note_launch(language: str, stream: int, record: object) -> None:
    if seen := observation.current():
        seen.latest_launch = LatestLaunch(language, stream, torch_work.count, record)


def interrupt() -> None:
    if seen := observation.current():
        seen.latest_launch = None


def predecessor(language: str, stream: int) -> object | None:
    """The record of the launch that may still be running when a dependent one starts."""
    seen = observation.current()
    if seen is None or (latest := seen.latest_launch) is None or seen.partial or not seen.conditions.sanitize:
        return None
    if (latest.stream, latest.torch_work) != (stream, torch_work.count):
        return None
    if latest.language == language:
        return latest.record
    if _ACROSS_LANGUAGES not in seen.gaps:
        seen.gaps.append(_ACROSS_LANGUAGES)
    return None
