"""KernelBench's form: Model, ModelNew, get_inputs and get_init_inputs."""

from types import ModuleType
from typing import Any

import torch

from verify.errors import UsageError
from verify.modes.torch_private import Op, OpMode, takes_device, tree_leaves, tree_map
from verify.oracle.chance import seed_torch
from verify.runner.request import Request

_REAL_UP_TO = 2**23  # elements


class _ShapesOnly(OpMode):
    """Stated shapes can take many GB, so large tensors, and whatever is made of them, stay on the meta device."""

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        on_meta = {**kwargs, "device": torch.device("meta")} if takes_device(op) else kwargs
        if any(tensor.is_meta for tensor in tensors):
            return op(*tree_map(lambda x: x.to("meta") if isinstance(x, torch.Tensor) else x, args), **on_meta)
        if not tensors and takes_device(op):
            shaped = op(*args, **on_meta)
            if shaped.numel() > _REAL_UP_TO:
                return shaped
        return op(*args, **kwargs)


def is_kernelbench(module: ModuleType) -> bool:
    return hasattr(module, "ModelNew") or (hasattr(module, "Model") and hasattr(module, "get_inputs"))


def kernelbench_request(solution: ModuleType, problem: ModuleType, attribute: str = "ModelNew") -> Request:
    def need(module: ModuleType, name: str, hint: str = "") -> Any:
        if not hasattr(module, name):
            raise UsageError(f"{module.__file__} defines no {name}{hint}")
        return getattr(module, name)

    hint = ": name the problem's file with --ref" * (problem is solution)
    classes = need(solution, attribute), need(problem, "Model", hint)
    get_inputs = need(problem, "get_inputs", hint)
    modules = []
    for model in classes:
        seed_torch(0)
        arguments = getattr(problem, "get_init_inputs", list)()
        seed_torch(0)
        modules.append(model(*arguments))
    seed_torch(0)
    with _ShapesOnly():
        inputs = list(get_inputs())
    return Request(modules[0], modules[1], inputs, seeded_alike=True)
