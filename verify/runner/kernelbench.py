"""KernelBench's form: Model, ModelNew, get_inputs and get_init_inputs."""

from types import ModuleType
from typing import Any

from verify.errors import UsageError
from verify.oracle.chance import seed_torch
from verify.runner.request import Request
from verify.runner.scaling import scale_down
from verify.runner.stated import stated_inputs


def is_kernelbench(module: ModuleType) -> bool:
    return hasattr(module, "ModelNew") or (hasattr(module, "Model") and hasattr(module, "get_inputs"))


def _need(module: ModuleType, name: str, hint: str = "") -> Any:
    if not hasattr(module, name):
        raise UsageError(f"{module.__file__} defines no {name}{hint}")
    return getattr(module, name)


def kernelbench_request(
    solution: ModuleType, problem: ModuleType, attribute: str, fixed_shapes: bool = False
) -> Request:
    hint = ": name the problem's file with --ref" * (problem is solution)
    classes = _need(solution, attribute), _need(problem, "Model", hint)
    inputs = stated_inputs(_need(problem, "get_inputs", hint))

    def init_inputs() -> list[Any]:
        """Anew for each module, which may keep or change what it is given."""
        seed_torch(0)
        return list(getattr(problem, "get_init_inputs", list)() or ())

    scaled = None if fixed_shapes else scale_down(classes[1], init_inputs(), inputs)
    modules = []
    for model in classes:
        arguments = scaled.arguments if scaled else init_inputs()
        seed_torch(0)
        modules.append(model(*arguments))
    if scaled is None:
        return Request(modules[0], modules[1], inputs, seeded_alike=True)
    changes = ", ".join(f"{small} for {size}" for size, small in sorted(scaled.sizes.items()) if small != size)
    why = f"the stated sizes, whose parameters are too large to search: both modules were built with {changes}"
    why += " (--fixed-shapes keeps them)"
    return Request(modules[0], modules[1], scaled.inputs, seeded_alike=True, scaled=why)
