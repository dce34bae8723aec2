"""The phases of a search, in a row: the stated inputs, the fixed list, what failed there, and then drawn cases."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from verify.inputs.drawing import examples_of
from verify.inputs.fixed_list import aligned_cases, around_constants, constants_of, fixed_list, is_long_tie
from verify.inputs.ranges import SizeRange
from verify.inputs.strategies import experiments
from verify.model.case import Case
from verify.model.layouts import Layout
from verify.model.outcome import Outcome, Status
from verify.model.plan import Experiment, Fit
from verify.model.reach import Reach
from verify.model.remarks import PARTIAL_LAUNCH, Reason, gap, remark
from verify.model.symptoms import Check, Symptom
from verify.search.evidence import Phase, is_judged
from verify.search.explorer import MAX_ELEMENTS, Explorer
from verify.search.narrowing import accepted_sizes
from verify.search.other_ids import look_for_accepted_ids
from verify.search.stated import Stated
from verify.search.verdict import LEAST_CASES

_LEAST_DRAWN = 25
_AFTER_A_FINDING = 20  # drawn cases, once the verdict is settled
_COSTLY_SECONDS = 0.25  # nominal, of emulation: past this, later cases are drawn smaller
_DRAWN_UNTIL = 3 / 4  # of the time that the user gave. What follows the drawn cases needs the rest
_OVER_MANY_CALLS = (Check.STATE, Check.RACES, Check.RANDOM)


def _run_stand_ins(explorer: Explorer, stated: Stated) -> None:
    """Up to the first that fails."""
    while not explorer.stopped and (experiment := next(stated.stand_ins, None)):
        outcome = explorer.explore(experiment)
        if is_judged(outcome) and stated.needs_stand_ins:
            stated.record.stand_ins.add(outcome.readings.digest)
        if outcome.why == PARTIAL_LAUNCH.remark and stated.needs_stand_ins:
            stated.draw_smaller()
        if outcome.status is Status.RAN and outcome.failures:
            return


def _run_one_stated_case(explorer: Explorer, stated: Stated, experiment: Experiment) -> None:
    outcome = explorer.run(experiment, is_main=True)
    if outcome.status is Status.REFUSED and experiment.case.wants_gradients:  # the user may ask for none
        stated.gradients = False
        return
    stated.add(experiment, outcome)
    explorer.note(experiment, outcome, stated=stated)
    if outcome.status is Status.RAN and outcome.failures and stated.is_hard_to_shrink and not explorer.tester.is_brief:
        _run_stand_ins(explorer, stated)


def _run_stated(explorer: Explorer) -> None:
    """Whatever is left of them, up to the first failure that is not known to be accepted."""
    for stated in explorer.stated:
        is_first = stated is explorer.stated[0]
        while not explorer.stopped and not explorer.has_failed and (experiment := stated.next_experiment()):
            wants_all = is_first and (
                explorer.keeps_to_the_stated or (stated.is_cheap and not explorer.options.examples)
            )
            if stated.outcomes and not wants_all:
                break
            _run_one_stated_case(explorer, stated, experiment)
        if is_first and stated.needs_stand_ins and not explorer.has_failed:
            _run_stand_ins(explorer, stated)


def explain(explorer: Explorer) -> None:
    """What turns out to be accepted must not have kept any stated case from running."""
    while explorer.triage.sightings:
        explorer.explain()
        _run_stated(explorer)


def open_with_the_stated(explorer: Explorer) -> None:
    _run_stated(explorer)
    if explorer.options.accept and explorer.loaded.is_solution:
        explain(explorer)
    first, options = explorer.stated[0], explorer.options
    must_launch = explorer.loaded.is_solution and not options.allow_torch and not explorer.is_second_look
    if must_launch and not explorer.evidence.own_stores and not explorer.has_failed and first.has_small_cases:
        explorer.explore(first.with_other_signs())
    if must_launch and explorer.ran and not explorer.tally.any_launch:
        explorer.stop(remark(Reason.NO_OWN_KERNEL))
    explorer.wanted += max(explorer.ran - 1, 0)  # all but one of these come on top of the search


def _learn_from_refusals(explorer: Explorer, stated: Stated) -> None:
    if explorer.options.strict or explorer.stopped or explorer.is_second_look:
        return
    if any(outcome.status is Status.REFUSED or outcome.fatal for outcome in stated.outcomes):
        return
    if case := stated.accepted_small_case():
        ranges, follows = accepted_sizes(explorer.tester, case)
        explorer.narrow(ranges, follows)
        notes = [remark(Reason.REFUSED_SIZES, *each) for each in (*ranges.items(), *follows.items())]
        explorer.tally.notes.update(dict.fromkeys(notes))


def can_vary(explorer: Explorer, saved: Experiment) -> bool:
    case, signature = saved.case, explorer.signature
    return signature.fits(case) and case.form < signature.forms and case.dtype in signature.dtypes


def _has_enough(explorer: Explorer) -> bool:
    """A case that an accepted fault ends counts towards no pass."""
    if explorer.ran < explorer.wanted:
        return False
    has_its_evidence = len(explorer.evidence.cases) >= min(explorer.wanted, LEAST_CASES)
    return has_its_evidence or explorer.is_second_look or explorer.has_failed


def _can_add_something(explorer: Explorer, experiment: Experiment) -> bool:
    tally, triage = explorer.tally, explorer.triage
    if experiment.is_large_backward:  # it starts with the huge forward pass, and would repeat its fault or refusal
        earlier = [*(each.experiment for each in triage.known), *(each.experiment for each in triage.sightings)]
        return tally.differentiated and not any(each and each.plan.is_large for each in earlier)
    if experiment.plan.fit is Fit.DRY:
        return tally.saw_a_launch
    if is_long_tie(experiment.case):
        return tally.picks
    has_far_inputs = any(arg.layout == Layout.FAR for arg in experiment.case.tensors)
    return experiment.case.has_plain_upstream or has_far_inputs or not tally.lacks_backward


def _run_listed(explorer: Explorer, listed: Iterable[Experiment], main: Sequence[Case] = ()) -> list[Outcome]:
    outcomes = []
    for index, each in enumerate(listed):
        if explorer.stopped or (explorer.options.examples is not None and _has_enough(explorer)):
            break
        if _can_add_something(explorer, each):
            outcomes.append(explorer.explore(each.on(replace(each.case, seed=index)), is_main=each.case in main))
    return outcomes


def _run_the_fixed_list(explorer: Explorer) -> None:
    """Its cases and their values are the same on every seed. It runs whole, unless a count is asked for."""
    signature, asked = explorer.signature, explorer.options.examples
    most = None if asked is None else max(explorer.wanted * 7 // 8, 1)
    listed = fixed_list(signature, MAX_ELEMENTS, most, huge=not explorer.loaded.device.is_emulated)
    outcomes = _run_listed(explorer, listed, main=[] if explorer.stated else aligned_cases(signature, MAX_ELEMENTS))
    around = around_constants(signature, constants_of(outcomes))
    _run_listed(explorer, around)
    if asked is None:
        explorer.wanted = max(explorer.wanted, len(listed) + len(around) + _LEAST_DRAWN)
    explain(explorer)
    look_for_accepted_ids(explorer)
    if not explorer.stopped:
        explorer.evidence.finished.add(Phase.FIXED_LIST)


def _drawn(explorer: Explorer, seed: int) -> Iterator[Experiment]:
    signature, is_settled = explorer.signature, explorer.has_failed and explorer.options.examples is None
    for batch in range(1 if is_settled else 4):
        count = _AFTER_A_FINDING if is_settled else max(explorer.wanted - explorer.ran, _AFTER_A_FINDING)
        # Hypothesis starts with its simplest examples, which the fixed list has covered.
        drawn = examples_of(experiments(signature, MAX_ELEMENTS), min(count, 2000) + 10, seed * 4 + batch)
        for experiment in drawn[min(10, len(drawn) // 2) :]:
            yield experiment.on(signature.capped(experiment.case, explorer.max_elements))


def _run_drawn_cases(explorer: Explorer, seed: int) -> None:
    drawn = _drawn(explorer, seed)
    while not explorer.stopped and not _has_enough(explorer) and (experiment := next(drawn, None)):
        if explorer.tester.share_of_time_used > _DRAWN_UNTIL:
            explorer.stop(remark(Reason.OUT_OF_TIME))
        elif explorer.explore(experiment, is_drawn=True).cost > _COSTLY_SECONDS:
            explorer.draw_smaller(2)
    explain(explorer)


def _fall_back_on_the_example(explorer: Explorer, stated: Stated) -> None:
    """Where inference has freed what the kernel or the reference does not take after all."""
    turned_down = explorer.evidence.count(Status.REFUSED) + explorer.evidence.count(Status.DROPPED)
    has_too_few = explorer.ran < min(LEAST_CASES, explorer.wanted, turned_down)
    if not has_too_few or not stated.has_run or explorer.signature.full_size or explorer.has_failed:
        return
    example = stated.workload.like if stated.workload else stated.case
    explorer.narrow({name: SizeRange(size, size) for name, size in example.axes})
    explorer.tally.gaps[gap(Check.VALUES, Reason.ONLY_THE_EXAMPLES_SIZES)] = None
    explorer.wanted = min(explorer.wanted, explorer.ran + LEAST_CASES + _AFTER_A_FINDING)
    _run_drawn_cases(explorer, (explorer.options.seed or 0) + 1)


def _look_for_a_bias(explorer: Explorer) -> None:
    """It shows only over many cases."""
    for experiment in explorer.tally.biased_cases():
        outcome = explorer.tester.run(experiment)
        leanings = tuple(failure for failure in outcome.failures if failure.symptom is Symptom.BIAS)
        if leanings and all(fault.failure.symptom is not Symptom.BIAS for fault in explorer.triage.found):
            stated = explorer.stated[0] if experiment.plan.stated else None
            explorer.note(experiment, replace(outcome, failures=leanings), stated=stated)
            explorer.explain()


def _relate_to_the_stated(explorer: Explorer, stated: Stated) -> None:
    triage = explorer.triage
    if stated.has_run:
        needs_more_calls = any(x.reach is Reach.ORDINARY and x.failure.check in _OVER_MANY_CALLS for x in triage.found)
        while needs_more_calls and not triage.sightings and (experiment := stated.next_experiment()):
            _run_one_stated_case(explorer, stated, experiment)
        explorer.explain()
    elif explorer.is_second_look:  # the GPU's guard pages have had their say on bounds
        triage.bring_to_the_stated(stated, lambda fault: fault.failure.check is Check.RACES, presumed=True)
    elif not any(outcome.failures for outcome in stated.outcomes):
        triage.bring_to_the_stated(stated, lambda fault: not fault.refusal, presumed=True)
    triage.found = [replace(fault, at_stated_shape=stated.shows(fault)) for fault in triage.found]


def close(explorer: Explorer) -> None:
    explain(explorer)
    _look_for_a_bias(explorer)
    unjudged: Sequence[Stated] = [each for each in explorer.stated[1:] if each.outcomes and not each.has_run]
    for stated in (*unjudged, *explorer.stated[:1]):
        _relate_to_the_stated(explorer, stated)


def search(explorer: Explorer, saved: Iterable[Experiment] = ()) -> None:
    if explorer.stated:
        open_with_the_stated(explorer)
    if not explorer.keeps_to_the_stated:
        if explorer.stated:
            _learn_from_refusals(explorer, explorer.stated[0])
        explorer.explore_all(each.planned(stated=False) for each in saved if can_vary(explorer, each))
        _run_the_fixed_list(explorer)
        _run_drawn_cases(explorer, explorer.options.seed or 0)
        if explorer.stated:
            _fall_back_on_the_example(explorer, explorer.stated[0])
    close(explorer)
