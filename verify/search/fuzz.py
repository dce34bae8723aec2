"""Spends a given time on odd shapes, steering toward the worst error and toward what has not been tried."""

import json
import random
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from verify.cases.case import Case, case_from_json, case_to_json
from verify.checks.outcome import Outcome
from verify.errors import UsageError
from verify.files import findings_dir, read_json, write_atomically
from verify.runner.target import MOST_EXAMPLES, Target
from verify.search.explorer import Explorer
from verify.search.mutations import mutate
from verify.search.store import identity, slug
from verify.search.tally import features
from verify.search.verdict import LEAST_CASES

FORMAT = 1
_CORPUS_SIZE = 300
_BYTES_AN_ELEMENT = 512  # inputs, results and gradients, with the oracle's float64 copies of each
_LARGEST = {"cpu": 2**18, "gpu": 2**24}
_SAVE_EVERY = 10.0


@dataclass(frozen=True)
class Campaign:
    seconds: float
    max_bytes: int


@dataclass
class Corpus:
    """Cases worth varying: each was the first of its sort, or came closest to its tolerance."""

    path: Path
    scores: dict[Case, float] = field(default_factory=dict)
    seen: set[object] = field(default_factory=set)

    def read(self) -> list[Case]:
        data = read_json(self.path) if self.path.exists() else {"format": FORMAT, "cases": []}
        if not isinstance(data, dict) or data.get("format") != FORMAT or not isinstance(data.get("cases"), list):
            raise UsageError(f"{self.path} is not a corpus of format {FORMAT}: move it away to start a new one")
        return [case_from_json(case) for case in data["cases"]]

    def write(self, earlier: Iterable[Case]) -> None:
        kept = list(dict.fromkeys([*self.scores, *earlier]))[:_CORPUS_SIZE]
        write_atomically(self.path, json.dumps({"format": FORMAT, "cases": list(map(case_to_json, kept))}))

    def offer(self, case: Case, outcome: Outcome) -> None:
        if outcome.status != "ran" or outcome.failures:
            return
        paths = {(launch.kernel, launch.block_sizes) for launch in outcome.launches}
        sorts: set[object] = {(case.form, case.dtype, sort) for sort in (*features(case), *paths)}
        ratio = max((reading.value for reading in outcome.readings if reading.name == "ratio"), default=0.0)
        score = ratio + min(len(sorts - self.seen), 3) / 2
        self.seen |= sorts
        self.scores[case] = score
        if len(self.scores) > _CORPUS_SIZE:
            del self.scores[min(self.scores, key=self.scores.__getitem__)]

    def pick(self, rng: random.Random) -> Case:
        case = rng.choices(list(self.scores), [score**2 + 0.01 for score in self.scores.values()])[0]
        self.scores[case] *= 0.9  # or one lucky case would take all the time
        return case


def fuzz(explorer: Explorer, target: Target, saved: list[Case], campaign: Campaign) -> None:
    signature, rng = explorer.signature, random.Random(explorer.options.seed)
    corpus = Corpus(findings_dir() / "corpus" / f"{slug(target)}-{identity(target)}.json")
    earlier = [case for case in corpus.read() if signature.fits(case) and case.dtype in signature.dtypes]
    most = max(min(campaign.max_bytes // _BYTES_AN_ELEMENT, _LARGEST[explorer.description.mode]), 1)
    limit, explorer.wanted = explorer.options.examples or 100 * MOST_EXAMPLES, 100 * MOST_EXAMPLES
    first = [*saved, *rng.sample(earlier, min(len(earlier), 30))]
    last_saved = time.monotonic()
    deadline = None
    # The clock starts after the first case, which may compile. A pass still needs its fifty cases.
    while (
        (deadline is None or time.monotonic() < deadline or explorer.ran < LEAST_CASES)
        and explorer.ran < limit
        and not explorer.stuck
    ):
        if first:
            case = first.pop(0)
        else:
            fresh = not corpus.scores or rng.random() < 0.3
            case = signature.blank(rng.randrange(len(signature.calls))) if fresh else corpus.pick(rng)
            case = mutate(case, signature, sorted(explorer.tally.block_sizes), rng, everything=fresh)
        # Most cases are small, so that the time buys many.
        cap = min(most, 2 ** rng.choice([10, 12, 12, 14, 14, 16, 16, 18, 24]))
        case = signature.capped(
            replace(case, probes=tuple({*case.probes} - {"huge"})),
            cap,
            keep=max(case.sizes, key=case.sizes.__getitem__, default=""),
        )
        corpus.offer(case, explorer.explore(case))
        deadline = deadline or time.monotonic() + campaign.seconds
        if time.monotonic() - last_saved > _SAVE_EVERY:
            corpus.write(earlier)
            last_saved = time.monotonic()
    corpus.write(earlier)
    explorer.wanted = min(limit, LEAST_CASES)
    explorer.close()
