import pytest
import torch
import torch.nn.functional as F

import verify

P = 0.25


def reference(x):
    return F.dropout(x, P)


def draws(x, **keywords):
    return torch.rand(x.shape, device=x.device, **keywords)


def sound(x, uniform=draws, chance=P, scale=1 / (1 - P)):
    return torch.where(uniform(x) >= chance, x * scale, 0)


def reseeding(x):
    out = sound(x)
    torch.manual_seed(1234)
    return out


def frozen(x):
    return draws(x, generator=torch.Generator(x.device).manual_seed(torch.initial_seed()))


def repeating(x):
    return torch.rand(256, device=x.device).repeat(x.numel() // 256 + 1)[: x.numel()].view(x.shape)


def unseeded(x):
    generator = torch.Generator(x.device)
    generator.seed()
    return draws(x, generator=generator)


def new_mask_backward(x):
    second = sound(x)
    return sound(x.detach()) + (second - second.detach())


def check(kernel):
    return verify.check(kernel, reference, "m n", dtypes=["float32"])


def test_another_generator_passes():
    assert check(sound)


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (lambda x: sound(x, chance=P + 0.03), "should keep 75.0%"),
        (lambda x: sound(x, scale=1), "neither of the two values"),
        (lambda x: sound(x, repeating), "not drawn independently"),
        (lambda x: sound(x, frozen), "two calls in a row"),
        (lambda x: sound(x, unseeded), "after the same torch.manual_seed"),
        (reseeding, "overwrites torch's seed"),
        (new_mask_backward, "another mask"),
    ],
)
def test_faults(kernel, words):
    findings = check(kernel).findings
    assert [finding.check for finding in findings] == ["random"]
    assert words in findings[0].message


def test_other_randomness_is_checked_for_its_seed_and_says_what_is_not():
    def noisy(x):
        return x + torch.randn_like(x)

    report = verify.assert_matches(noisy, noisy, "m n", dtypes=["float32"])
    assert "random" in [gap.check for gap in report.not_checked]
    assert not verify.check(lambda x: x + frozen(x), noisy, "m n", dtypes=["float32"])
