"""An experiment as JSON."""

from typing import Annotated, Any

import msgspec

from verify.errors import unknown
from verify.files import validated
from verify.inputs.kinds.floats import UPSTREAM
from verify.model.case import Argument, Case
from verify.model.layouts import Layout
from verify.model.plan import Allowance, Experiment, Extra, Fit, Flag, Plan, Question
from verify.model.regimes import NORMAL, Regime

Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]

_OF_A_TENSOR, _OF_A_PLAIN_VALUE = ("shape", "dtype", "layout", "regime", "grad", "same_as"), ("choice", "shown")
# A plan is stored as a table of switches: its flags, and these.
_FITS = {"rough": Fit.LARGE, "hollow": Fit.DRY}
_QUESTIONS = {"values_only": Question.WHETHER, "accesses_only": Question.ACCESSES}
_FLAGS: dict[str, Flag] = {flag.value: flag for kind in (Extra, Allowance) for flag in kind}


class _Argument(msgspec.Struct, forbid_unknown_fields=True):
    name: str = ""
    shape: tuple[Count, ...] | None = None
    dtype: str = ""
    layout: Layout = Layout.CONTIGUOUS
    regime: str = NORMAL.name
    grad: bool = False
    same_as: str = ""
    choice: Count = 0
    shown: str = ""


class _Recipe(msgspec.Struct, forbid_unknown_fields=True):
    form: Count
    dtype: str
    axes: dict[str, Count]
    args: list[_Argument]
    seed: Count = 0
    upstream: tuple[Layout, ...] = ()
    upstream_regime: str = NORMAL.name
    no_grad: bool = False
    untied: bool = False
    after: "tuple[_Recipe, ...]" = ()
    sequential: bool = False
    plan: dict[str, bool] = {}


def _argument_to_json(arg: Argument) -> dict[str, Any]:
    fields = {**vars(arg), "regime": arg.regime.name, "layout": arg.layout.value, "shape": list(arg.shape or ())}
    return {key: fields[key] for key in ("name", *(_OF_A_PLAIN_VALUE if arg.shape is None else _OF_A_TENSOR))}


def _case_to_json(case: Case) -> dict[str, Any]:
    return {
        **{key: value for key, value in vars(case).items() if key != "is_far"},
        "axes": case.sizes,
        "args": [_argument_to_json(arg) for arg in case.args],
        "upstream": [layout.value for layout in case.upstream],
        "upstream_regime": case.upstream_regime.name,
        "after": [_case_to_json(earlier) for earlier in case.after],
    }


def _plan_to_json(plan: Plan) -> dict[str, bool]:
    switches = {name: flag in plan for name, flag in _FLAGS.items()}
    switches |= {name: each in (plan.fit, plan.question) for name, each in (*_FITS.items(), *_QUESTIONS.items())}
    switches |= {"stated": plan.stated, "emulated": plan.emulated}
    return {name: True for name, is_on in switches.items() if is_on}


def _plan_of(switches: dict[str, bool]) -> Plan:
    on = [name for name, is_on in switches.items() if is_on]
    fit = next((_FITS[name] for name in on if name in _FITS), Fit.WHOLE)
    question = next((_QUESTIONS[name] for name in reversed(on) if name in _QUESTIONS), Question.WHY)
    flags = frozenset(_FLAGS[name] for name in on if name in _FLAGS)
    return Plan(flags, fit, question, stated="stated" in on, emulated="emulated" in on)


def experiment_to_json(experiment: Experiment) -> dict[str, Any]:
    return {**_case_to_json(experiment.case), "plan": _plan_to_json(experiment.plan)}


def _case_of(recipe: _Recipe) -> Case:
    regimes = {regime.name: regime for regime in UPSTREAM}
    if recipe.upstream_regime not in regimes:
        raise unknown("upstream regime", recipe.upstream_regime, regimes)
    return Case(
        recipe.form,
        recipe.dtype,
        tuple(recipe.axes.items()),
        tuple(Argument(**{**msgspec.structs.asdict(arg), "regime": Regime(arg.regime)}) for arg in recipe.args),
        recipe.seed,
        recipe.upstream or (Layout.CONTIGUOUS,),
        regimes[recipe.upstream_regime],
        recipe.no_grad,
        recipe.untied,
        tuple(map(_case_of, recipe.after)),
        recipe.sequential,
    )


def experiment_from_json(data: Any) -> Experiment:
    recipe = validated(data, _Recipe)
    return Experiment(_case_of(recipe), _plan_of(recipe.plan))
