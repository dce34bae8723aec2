import contextlib

import torch

from verify.modes.active import running_kernels
from verify.modes.cuda import residence
from verify.modes.device import current_mode
from verify.plugin.watch.emulated import Emulated


def test_a_test_draws_what_it_would_on_an_h100(held_to_the_card, monkeypatch):
    monkeypatch.setattr(residence, "is_tracked", True)
    watch = Emulated(test_file=__file__, budget=10).running() if current_mode() == "cpu" else contextlib.nullcontext()
    with running_kernels(), watch:
        torch.manual_seed(5)
        drawn = {
            "randn": torch.randn(300, device="cuda"),
            "randn of millions": torch.randn(3_000_000, device="cuda")[::10_007],
            "rand_like": torch.rand_like(torch.zeros(70).cuda()),
            "on the host": torch.empty(40).uniform_(-2, 3),
            "randint": torch.randint(-3, 1000, (50,), device="cuda"),
            "uniform_": torch.empty(40, device="cuda", dtype=torch.bfloat16).uniform_(-2, 3),
            "normal_": torch.empty(40).to("cuda").normal_(4, 0.5),
        }
    held_to_the_card("random.npz", {name: ((), values.cpu(), 1e-4) for name, values in drawn.items()})
