"""The picture of a training run: its loss beside torch's, and some predicted digits."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from mnist_data import Digits

from verify.errors import UsageError

_SIDE = 4  # of the square of digits
_MISTAKES = 4  # at most this many of them are mistakes


def save(path: Path, title: str, losses: Mapping[str, Sequence[float]], test: Digits, guesses: Sequence[int]) -> None:
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    figure.suptitle(title)
    left, right = figure.subfigures(1, 2, width_ratios=(3, 2), squeeze=False)[0]
    axes = left.subplots()
    # The curves can coincide, so the second is a thin line over the first.
    for (name, values), width in zip(losses.items(), (2.4, 0.8), strict=False):
        axes.plot(range(1, len(values) + 1), values, label=name, linewidth=width)
    axes.set(xlabel="step", ylabel="training loss", yscale="log")
    axes.legend()

    labels = test.labels.tolist()
    mistakes = [index for index, label in enumerate(labels) if guesses[index] != label][:_MISTAKES]
    right_ones = [index for index, label in enumerate(labels) if guesses[index] == label][: _SIDE**2 - len(mistakes)]
    cells = list(right.subplots(_SIDE, _SIDE).flat)
    for cell in cells:
        cell.set_axis_off()
    for cell, index in zip(cells, right_ones + mistakes, strict=False):
        cell.imshow(test.images[index, 0].cpu().numpy(), cmap="gray_r")
        if index in mistakes:
            cell.set_title(f"{guesses[index]}, not {labels[index]}", color="tab:red")
        else:
            cell.set_title(str(guesses[index]))
    right.supxlabel("predictions for held-out digits, and the first mistakes", fontsize="medium")
    try:
        figure.savefig(path, dpi=110)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot write {path}: {error}") from None
