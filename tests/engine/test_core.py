"""One problem serves many candidates, and a new check is one function."""

import torch

import verify
from verify.checks.needs import needs, right_results
from verify.checks.run import Run, Setting
from verify.checks.suite import running
from verify.checks.suite.running import run_experiment
from verify.inputs.describe import describe
from verify.inputs.forms import form
from verify.model.failure import Rule
from verify.model.plan import Experiment
from verify.model.symptoms import Check
from verify.modes.active import running_kernels
from verify.modes.device import device_name
from verify.problem.callee import Callee
from verify.problem.problem import Candidate, Problem


def test_candidates_share_the_expected_results():
    calls = []
    problem = Problem(describe([form("n")], ["float32"]), Callee(lambda x: calls.append(x) or x.exp()))
    signature = problem.inputs.signature
    experiment = Experiment(signature.resolve(signature.blank().with_sizes({"n": 40})))
    with running_kernels():
        kernels = (torch.exp, torch.sin, lambda x: (x / 2).exp() ** 2)
        outcomes = [run_experiment(Candidate(problem, Callee(kernel)), experiment) for kernel in kernels]
    assert [bool(outcome.failures) for outcome in outcomes] == [False, True, False]
    assert len(calls) == 1


def test_a_new_check_names_its_own_finding(monkeypatch):
    rule = Rule(Check.METADATA, "dense", "the result is not contiguous", "how it allocates its result.")

    @needs(right_results)
    def result_is_contiguous(trial):
        if not all(result.is_contiguous() for result in trial.first.live.values()):
            yield rule.broken()

    monkeypatch.setattr(running, "CHECKS", (*running.CHECKS, result_is_contiguous))
    (finding,) = verify.check(lambda x: x.T.contiguous().T * 1, torch.clone, "m n", examples=10).findings
    assert (finding.id, finding.message, finding.cause) == ("metadata:dense", rule.lead, rule.cause)


def test_a_second_call_in_place_has_a_graph_of_its_own():
    double = Callee(lambda x: x.mul_(2))
    problem = Problem(describe([form("n", mutates=(0,))], ["float32"]), double)
    case = problem.inputs.signature.resolve(problem.inputs.signature.blank().with_tensors(grad=True))
    run = Run(Candidate(problem, double), Experiment(case), problem.inputs.values(case, device_name()), Setting())
    with running_kernels():
        results = [run.forward(), run.forward()][-1]
        (gradient,) = run.backward({output: torch.ones_like(x) for output, x in list(results.items())[:1]}).values()
    assert gradient.item() == 2
