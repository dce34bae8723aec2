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


def noisy(x):
    return x + torch.randn_like(x)


def flipped_noise(x, scale=1.0):
    """Other numbers than the reference draws under the same seed."""
    return x - scale * torch.randn(x.shape, device=x.device).flip(0)


def normed(x, dropout=reference):
    return F.layer_norm(dropout(x) + 1, x.shape[-1:])


def sample(x):
    return torch.multinomial(x.softmax(-1), 1)


def by_gumbel(x):
    return (x.softmax(-1) / torch.empty_like(x).exponential_()).argmax(-1, keepdim=True)


def by_the_cdf(x):
    below = x.double().softmax(-1).cumsum(-1) < draws(x[:, :1], dtype=torch.float64)
    return below.sum(-1, keepdim=True).clamp(max=x.shape[1] - 1)


def among_the_best(x, k=2, sampler=sample):
    scores, tokens = x.topk(k)
    return tokens.gather(1, sampler(scores))


def row_by_row(x):
    """A nucleus, as FlashInfer-Bench spells it."""
    tokens = torch.empty(len(x), 1, dtype=torch.int64, device=x.device)
    for row, weights in enumerate(x.softmax(-1)):
        ordered, order = weights.sort(descending=True)
        kept = order[ordered.cumsum(0) - ordered < 0.6]
        filtered = torch.zeros_like(weights)
        filtered[kept] = weights[kept]
        tokens[row] = torch.multinomial(filtered, 1)
    return tokens


def nucleus(x, mass=0.6):
    ordered, order = x.softmax(-1).sort(descending=True)
    return order.gather(1, by_the_cdf(ordered.log().masked_fill(ordered.cumsum(1) - ordered >= mass, -torch.inf)))


# The reference, a sound kernel that draws in its own way, and faulty ones with the ids that they get.
OTHER_RANDOMNESS = {
    "noise": (noisy, flipped_noise, {"distribution": lambda x: flipped_noise(x, 1.2)}),
    "dropout and more": (
        normed,
        lambda x: normed(x, sound),
        {"distribution": lambda x: normed(x, lambda y: sound(y, chance=2 * P))},
    ),
    "a sampler": (
        sample,
        by_the_cdf,
        {"distribution": lambda x: x.argmin(-1, keepdim=True), "support": lambda x: by_the_cdf(x) + 1},
    ),
    "a temperature": (sample, by_the_cdf, {"distribution": lambda x: by_the_cdf(x * 2)}),
    "a sampler spelled out": (by_gumbel, by_the_cdf, {"distribution": lambda x: by_the_cdf(x * 0)}),
    "top-k": (
        among_the_best,
        lambda x: among_the_best(x, sampler=by_the_cdf),
        {"support": lambda x: among_the_best(x, 3, by_the_cdf)},
    ),
    "top-p": (row_by_row, nucleus, {"support": lambda x: nucleus(x, 0.7)}),
}


@pytest.mark.parametrize("name", OTHER_RANDOMNESS)
def test_other_draws_are_held_to_the_support_and_the_distribution(name):
    reference, right, faults = OTHER_RANDOMNESS[name]
    x = torch.randn(64, 24, generator=torch.Generator().manual_seed(0))
    assert verify.assert_matches(right, reference, x, fail_on="stated")
    for need, wrong in faults.items():
        assert [each.id for each in verify.check(wrong, reference, x, fail_on="stated").findings] == [f"random:{need}"]


@pytest.mark.parametrize("name", ["dropout and more", "a sampler", "top-k"])
def test_other_draws_pass_with_ties_and_single_elements(name):
    reference, right, _ = OTHER_RANDOMNESS[name]
    sizes = {"m": verify.sizes(max=300), "n": verify.sizes(min=2 if name == "top-k" else 1, max=300)}
    verify.assert_matches(
        right, reference, verify.tensor("m n", low=-9, high=9), sizes=sizes, dtypes=["float32"], examples=70
    )


def test_a_kernel_that_matches_under_one_seed_is_judged_as_any_other():
    def wrong_backward(x):
        return noisy(x).detach() + (x - x.detach()) * 1.01

    x = torch.randn(8, 8, generator=torch.Generator().manual_seed(0))
    assert verify.assert_matches(noisy, noisy, x, fail_on="stated").subjects[0].resolution["float32"] < 1e-4
    assert [each.check for each in verify.check(wrong_backward, noisy, x, fail_on="stated").findings] == ["gradients"]


def test_a_result_that_no_draw_bears_on_is_judged_as_any_other():
    x = torch.randn(8, 8, generator=torch.Generator().manual_seed(0))
    report = verify.check(lambda x: (by_the_cdf(x), x * 1.001), lambda x: (sample(x), x * 1), x, fail_on="stated")
    assert [finding.check for finding in report.findings] == ["values"]


def test_other_randomness_must_obey_the_seed():
    report = verify.check(lambda x: x + torch.special.ndtri(frozen(x)), noisy, "m n", dtypes=["float32"])
    assert [finding.check for finding in report.findings] == ["random"]
