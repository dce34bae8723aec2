"""Spends a given time on odd shapes, steering toward the worst error and toward what has not been tried."""

import math
import random
import time
from dataclasses import dataclass, field

from verify.errors import UsageError
from verify.inputs.fixed_list import aligned_cases
from verify.model.outcome import Outcome, Status
from verify.model.plan import Experiment, Fit
from verify.model.remarks import quoted
from verify.model.target import Target
from verify.search.explorer import MAX_ELEMENTS, Explorer
from verify.search.mutations import mutate
from verify.search.phases import can_vary, close, explain, open_with_the_stated
from verify.search.store.corpus import read_corpus, write_corpus
from verify.search.tally import features
from verify.search.verdict import LEAST_CASES

_CORPUS_SIZE = 300
_BYTES_AN_ELEMENT = 512  # inputs, results and gradients, with the oracle's float64 copies of each
_LARGEST = {"cpu": 2**18, "gpu": 2**24}
_SAVE_EVERY = 10.0
_MOST_OVERTIME = 1000  # runs


@dataclass(frozen=True)
class Campaign:
    seconds: float
    max_bytes: int


@dataclass
class Corpus:
    """Cases worth varying: each was the first of its sort, or came closest to its tolerance."""

    scores: dict[Experiment, float] = field(default_factory=dict)
    seen: set[object] = field(default_factory=set)

    def offer(self, experiment: Experiment, outcome: Outcome) -> None:
        if outcome.status is not Status.RAN or outcome.failures:
            return
        case, paths = experiment.case, {(launch.kernel, launch.block_sizes) for launch in outcome.launches}
        sorts: set[object] = {(case.form, case.dtype, sort) for sort in (*features(case), *paths)}
        self.scores[experiment] = outcome.readings.ratio + min(len(sorts - self.seen), 3) / 2
        self.seen |= sorts
        if len(self.scores) > _CORPUS_SIZE:
            del self.scores[min(self.scores, key=self.scores.__getitem__)]

    def pick(self, rng: random.Random) -> Experiment:
        picked = rng.choices(list(self.scores), [score**2 + 0.01 for score in self.scores.values()])[0]
        self.scores[picked] *= 0.9  # or one lucky case would take all the time
        return picked


def _next(explorer: Explorer, corpus: Corpus, rng: random.Random) -> Experiment:
    signature, fresh = explorer.signature, not corpus.scores or rng.random() < 0.3
    case = signature.blank(rng.randrange(signature.forms)) if fresh else corpus.pick(rng).case
    return mutate(case, signature, sorted(explorer.tally.block_sizes), rng, everything=fresh)


def _run_what_users_call(explorer: Explorer) -> None:
    """A pass needs these cases, though there is no fixed list."""
    if explorer.stated:
        open_with_the_stated(explorer)
        return
    for case in aligned_cases(explorer.signature, MAX_ELEMENTS):
        explorer.explore(Experiment(case), is_main=True)


def fuzz(explorer: Explorer, target: Target, saved: list[Experiment], campaign: Campaign) -> None:
    signature, rng, corpus = explorer.signature, random.Random(explorer.options.seed), Corpus()
    earlier = [each for each in read_corpus(target) if can_vary(explorer, each)]
    most = max(min(campaign.max_bytes // _BYTES_AN_ELEMENT, _LARGEST[explorer.loaded.mode]), 1)
    limit = explorer.options.examples or math.inf
    first = [*(each for each in saved if can_vary(explorer, each)), *rng.sample(earlier, min(len(earlier), 30))]
    last_saved, deadline = time.monotonic(), None

    def save() -> None:
        try:
            write_corpus(target, list(dict.fromkeys([*corpus.scores, *earlier]))[:_CORPUS_SIZE])
        except UsageError as error:  # a full disk loses no finding
            explorer.tally.notes[quoted(error)] = None

    def goes_on() -> bool:
        """The clock starts after the first case, which may compile. A pass still needs its fifty cases."""
        lacks_cases = len(explorer.evidence.cases) < LEAST_CASES and explorer.evidence.runs.total() < _MOST_OVERTIME
        has_time = deadline is None or time.monotonic() < deadline or (lacks_cases and not explorer.has_failed)
        return has_time and explorer.ran < limit and not explorer.stopped

    _run_what_users_call(explorer)
    while goes_on():
        experiment = (first.pop(0) if first else _next(explorer, corpus, rng)).planned(fit=Fit.WHOLE, stated=False)
        # Most cases are small, so that the time buys many.
        cap, sizes = min(most, 2 ** rng.choice([10, 12, 12, 14, 14, 16, 16, 18, 24])), experiment.case.sizes
        experiment = experiment.on(
            signature.capped(experiment.case, cap, max(sizes, key=sizes.__getitem__, default=""))
        )
        corpus.offer(experiment, explorer.explore(experiment))
        explain(explorer)
        deadline = deadline or time.monotonic() + campaign.seconds
        if time.monotonic() - last_saved > _SAVE_EVERY:
            save()
            last_saved = time.monotonic()
    save()
    close(explorer)
