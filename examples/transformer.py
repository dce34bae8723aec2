"""Train a decoder of characters on this project's docs with our kernels, and again on torch's from the same start.

It then continues a prompt through a paged cache.
"""

import argparse
import importlib.util
import io
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor
from transformer_model import Decoder, PagedCache, small_decoder

from verify.errors import UsageError
from verify.files import write_atomically
from verify.modes.device import device_name

DOCS = Path(__file__).parents[1] / "docs"
CONTEXT = 64
RATE = 2e-3  # at first; it falls to zero in a straight line
# By device: the steps, and the sequences in each. Emulated kernels are slow.
DEFAULTS = {"cuda": (400, 32), "cpu": (30, 2)}
PROMPT = "The kernel "
LAST_STEPS = 20  # whose mean is the final loss


def train(backend: str, tokens: Tensor, steps: int, batch: int, seed: int) -> tuple[Decoder, list[float]]:
    torch.manual_seed(seed)
    model = small_decoder(backend, int(tokens.max()) + 1).to(tokens.device)
    optimizer = torch.optim.Adam(model.parameters(), RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, steps)
    windows = tokens.unfold(0, CONTEXT + 1, 1)
    batches = torch.randint(len(windows), (steps, batch)).to(tokens.device)
    console, losses = Console(stderr=True), []
    for which in track(batches, backend, console=console, transient=True, disable=not console.is_terminal):
        loss = model.ops.cross_entropy(model(windows[which, :-1]).flatten(0, 1), windows[which, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.detach())
        if len(losses) % max(steps // 4, 1) == 0:
            print(f"{backend} step {len(losses)}/{steps}: loss {losses[-1]:.4f}", flush=True)
    return model, torch.stack(losses).tolist()


@torch.no_grad()
def generate(model: Decoder, prompt: list[int], count: int, cached: bool) -> list[int]:
    """The likeliest token, each time."""

    def from_the_start(tokens: list[int]) -> Tensor:
        return model(torch.tensor([tokens], device=model.embedding.weight.device))[0, -1]

    logits_after: Callable[[list[int]], Tensor] = from_the_start
    if cached:
        logits_after = PagedCache(model, len(prompt) + count).logits_after
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(model.ops.topk(logits_after(tokens), 1).indices))
    return tokens


def draw(path: Path, losses: dict[str, list[float]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    # The curves can coincide, so the second is a thin line over the first.
    for (name, values), width in zip(losses.items(), (2.4, 0.8), strict=False):
        axes.plot(range(1, len(values) + 1), values, label=name, linewidth=width)
    axes.set(xlabel="step", ylabel="training loss", title="A decoder of characters")
    axes.legend()
    figure.savefig(picture := io.BytesIO(), format="png", dpi=110)
    write_atomically(path, picture.getvalue())


def compare(backend: str, steps: int, batch: int, length: int, seed: int, picture: Path) -> bool:
    """Whether the text is the same with the cache as without."""
    if picture.suffix.lower() != ".png" or not picture.parent.is_dir() or picture.is_dir():
        raise UsageError(f"cannot write {picture}: name a .png file in a folder that exists")
    text = "".join(path.read_text("utf-8") for path in sorted(DOCS.glob("*.md")))
    if len(text) <= CONTEXT:
        raise UsageError(f"there is no text to train on in {DOCS}")
    characters, device = sorted(set(text + PROMPT)), device_name()
    numbers = {character: number for number, character in enumerate(characters)}
    tokens = torch.tensor([numbers[character] for character in text + PROMPT], device=device)
    emulated = "" if device == "cuda" or backend == "torch" else " (no GPU: the kernels are emulated)"
    print(f"a decoder on {backend}{emulated}: {len(text):,} characters to train on", flush=True)
    runs = {name: train(name, tokens, steps, batch, seed) for name in dict.fromkeys((backend, "torch"))}
    for name, (_, losses) in runs.items():
        print(f"final loss on {name}: {statistics.mean(losses[-LAST_STEPS:]):.4f}")
    if importlib.util.find_spec("matplotlib"):
        draw(picture, {name: losses for name, (_, losses) in runs.items()})
        print(f"saved {picture}")
    else:
        print('no picture: it needs matplotlib, from `pip install ".[examples]"`')
    prompt = [numbers[character] for character in PROMPT]
    cached, plain = (generate(runs[backend][0], prompt, length, cached) for cached in (True, False))
    print(f"through the paged cache: {''.join(characters[token] for token in cached)!r}")
    print(f"without it: {'the same' if plain == cached else repr(''.join(characters[token] for token in plain))}")
    return plain == cached


def main(arguments: list[str] | None = None) -> int:
    steps, batch = DEFAULTS[device_name()]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--backend", choices=("cuda", "triton", "torch"), default="cuda", help="whose kernels")
    parser.add_argument("--steps", type=int, default=steps, help="of training")
    parser.add_argument("--batch", type=int, default=batch, help="sequences in a step")
    parser.add_argument("--length", type=int, default=CONTEXT - len(PROMPT), help="characters to generate")
    parser.add_argument("--seed", type=int, default=0, help="of the weights and the batches")
    parser.add_argument("--plot", type=Path, default="transformer.png", metavar="PATH", help="the picture of the loss")
    options = parser.parse_args(arguments)
    if min(options.steps, options.batch, options.length) < 1 or not 0 <= options.seed < 2**64:
        parser.error("--steps, --batch and --length are at least 1, and --seed is from 0 to 2**64 - 1")
    try:
        agrees = compare(options.backend, options.steps, options.batch, options.length, options.seed, options.plot)
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
