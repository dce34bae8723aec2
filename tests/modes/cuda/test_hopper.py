"""Hopper's instructions. The tests that take `device` run on a card too, which is what confirms them."""

from pathlib import Path

import pytest
import torch

from verify.modes.cuda import library
from verify.modes.observation import CannotEmulate, KernelFault, Observation, observing

PROBES = "hopper.cu"
emulated = pytest.mark.no_gpu
pytestmark = pytest.mark.usefixtures("on_hopper")


def call(name, signature, *arguments):
    tensors = [(f"argument {at}", each) for at, each in enumerate(arguments) if isinstance(each, torch.Tensor)]
    with observing(Observation(arguments=tensors)) as seen:
        launcher = library.load(Path(__file__).with_name(PROBES)).launcher(name, signature)
        launcher(*(each.data_ptr() if isinstance(each, torch.Tensor) else each for each in arguments))
    return symptoms(seen)


def symptoms(seen):
    return {failure.symptom for failure in seen.failures}


def whole(*shape):
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(sum(shape))).float()


def swizzled(offsets, width):
    """Pieces of 16 bytes change places within a row of 128, by the number of that row."""
    return offsets ^ offsets // 128 % (width // 16) * 16


IMAGE = 16384
LEADING, STRIDE = 2048, 1024  # wide enough for any layout, and different
MODES = {16: 0, 128: 1, 64: 2, 32: 3}  # by the width of the swizzle; 16 is none


def laid_out(matrix, width, is_transposed):
    """The image and the descriptor of a matrix of lines by depths."""
    size = matrix.element_size()
    line, depth = torch.arange(len(matrix))[:, None], torch.arange(matrix.shape[1])
    leading, stride = (LEADING, STRIDE) if width > 16 else (128, 256)
    if not is_transposed:
        offsets = line // 8 * stride + line % 8 * width + depth * size // width * leading + depth * size % width
    else:
        along_lines, along_depths = (leading, stride) if width > 16 else (stride, leading)
        offsets = (
            line * size // width * along_lines + line * size % width + depth // 8 * along_depths + depth % 8 * width
        )
    image = torch.zeros(IMAGE, dtype=torch.uint8)
    image[swizzled(offsets, width)[..., None] + torch.arange(size)] = matrix.view(torch.uint8).view(*matrix.shape, size)
    return image, leading // 16 << 16 | stride // 16 << 32 | MODES[width] << 62


def by_thread(matrix):
    """The words of 64 rows, as a warpgroup's registers hold them. A row has 4 or 8 runs of equal length."""
    rows = matrix.view(4, 2, 8, 2, 4, -1)  # warp, half of its rows, row, half of the columns, lane, run
    return rows.permute(0, 2, 4, 3, 1, 5).contiguous().view(128, -1)


# The type, whether it is transposed, and the sign.
KINDS = [(torch.half, False, 1), (torch.bfloat16, True, 1), (torch.float, False, -1)]
KINDS += [(torch.float8_e4m3fn, False, 1), (torch.int8, False, 1)]


@pytest.mark.parametrize("holds_a", [False, True])
@pytest.mark.parametrize("width", MODES)
@pytest.mark.parametrize("kind", range(len(KINDS)))
def test_a_warpgroups_product(device, kind, width, holds_a):
    dtype, is_transposed, sign = KINDS[kind]
    a, b, c = whole(64, 32 // dtype.itemsize), whole(16, 32 // dtype.itemsize), whole(64, 16)
    (left, of_a), (right, of_b) = (laid_out(each.to(dtype), width, is_transposed) for each in (a, b))
    if holds_a:
        left[:2048] = by_thread(a.to(dtype).view(torch.uint8)).flatten()
    sums = by_thread(c).to(device, torch.int32 if dtype == torch.int8 else torch.float)
    assert not call("product", "PP3i2Q", sums, torch.cat([left, right]).to(device), IMAGE, kind, holds_a, of_a, of_b)
    assert sums.tolist() == by_thread(c + sign * a @ b.T).tolist()


LOAD, STORE, ADD = range(3)


def box(image, tensor, swizzle, row, column, way):
    return call(
        "box", "PP8i", image, tensor, *tensor.shape, tensor.stride(0), image.shape[1], swizzle, row, column, way
    )


@pytest.mark.parametrize(("swizzle", "width"), list(enumerate([16, 32, 64, 128])))
@pytest.mark.parametrize("way", [LOAD, STORE, ADD])
def test_a_box_in_each_swizzle(device, swizzle, width, way):
    tensor, image = whole(12, 40).to(device), whole(8, width // 4).to(device)
    places = swizzled(4 * torch.arange(image.numel()), width).view(image.shape) // 4
    expected, inside = tensor.clone(), (slice(3, 11), slice(4, 4 + width // 4))
    expected[inside] = [tensor[inside], image.flatten()[places], tensor[inside] + image.flatten()[places]][way]
    assert not box(image, tensor, swizzle, 3, 4, way)
    assert tensor.tolist() == expected.tolist()
    assert way == ADD or image.flatten()[places].tolist() == expected[inside].tolist()


def test_a_load_is_padded_on_every_side(device):
    tensor, image = whole(3, 8).to(device)[:, :5], torch.ones(8, 16, device=device)
    assert not box(image, tensor, 0, -2, -4, LOAD)
    assert image.tolist() == torch.nn.functional.pad(tensor, (4, 7, 2, 3)).tolist()


def test_a_store_writes_whole_pieces(device):
    table = torch.zeros(4, 12, device=device)
    found = box(torch.ones(8, 16, device=device), table[:3, :5], 0, 0, 0, STORE)
    assert table.tolist() == [[1] * 8 + [0] * 4] * 3 + [[0] * 12]
    assert device == "cuda" or found == {"write out of bounds"}


@pytest.mark.parametrize(("pitch", "width", "swizzle"), [(9, 4, 0), (8, 3, 0), (8, 16, 1), (8, 260, 0)])
def test_a_map_that_cannot_be_encoded(device, pitch, width, swizzle):
    with pytest.raises(KernelFault, match="invalid argument"):
        box(torch.zeros(8, width, device=device), torch.zeros(8, pitch, device=device), swizzle, 0, 0, LOAD)


@emulated
@pytest.mark.parametrize(
    ("row", "column", "way", "symptom"), [(0, 1, LOAD, "misaligned access"), (-1, 0, STORE, "illegal instruction")]
)
def test_a_box_that_tma_refuses(row, column, way, symptom):
    with pytest.raises(KernelFault) as raised:
        box(torch.zeros(8, 4), torch.zeros(8, 8), 0, row, column, way)
    assert raised.value.failure.symptom == symptom


X = torch.arange(512.0)
ABSENT, ON_SHARED = "shared memory of a block that is not running", "race on shared memory"
# The launch, and what it leaves at the start of `out`.
PROGRAMS = {
    "neighbours": ({"grid": 8, "block": 64}, X + X.view(2, 4, 64).roll(-1, 1).flatten()),
    "multicast": ({"grid": 4}, X[:128].view(2, 2, 32)[:, [0, 0]].flatten()),
    "named": ({"block": 96, "n": 3}, X[:96].view(3, 32).flip(1).flatten()),
    "piped": ({"block": 64, "n": 5}, X[:320].view(5, 64).flip(1).flatten()),
    "ticket": (
        {"grid": 5, "block": 1},
        torch.tensor([5, 0], dtype=torch.int32).view(torch.float) + torch.eye(2)[1] * 10,
    ),
    "mirror": ({"grid": 3, "block": 48, "n": 144}, torch.cat([X[:144], X[:144].flip(0)])),
    "dependent": ({}, torch.cat([X[:64], 2 * X[:64]])),
    "wrapped": ({"block": 96, "n": 3}, 2 * X[:96]),
    "cleared": ({"block": 128}, torch.ones(128)),
}


@pytest.mark.parametrize("schedule", range(4))
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_sound_protocol(probe, device, name, schedule):
    (shape, expected), out = PROGRAMS[name], torch.zeros(512, device=device)
    assert not probe(name, out, X.to(device), schedule=schedule, **shape).failures
    assert out[: len(expected)].tolist() == expected.tolist()


@emulated
@pytest.mark.parametrize("schedule", range(4))
@pytest.mark.parametrize(
    ("name", "variant", "symptom"),
    [
        ("neighbours", 1, ABSENT),
        ("neighbours", 2, ABSENT),
        ("multicast", 1, "access before a copy has landed"),
        ("named", 1, ON_SHARED),
        ("piped", 1, ON_SHARED),
        ("piped", 2, ON_SHARED),
        ("wrapped", 1, "barrier misuse"),
        ("wrapped", 2, "missing fence"),
        ("cleared", 1, "missing fence"),
        ("ticket", 1, "race between blocks"),
        ("mirror", 1, "race between blocks"),
        ("dependent", 1, "access before the dependency wait"),
        ("dependent", 2, "access before the dependency wait"),
    ],
)
def test_a_broken_protocol_whatever_the_schedule(probe, name, variant, symptom, schedule):
    seen = probe(name, torch.zeros(512), X.clone(), variant=variant, schedule=schedule, **PROGRAMS[name][0])
    assert symptom in symptoms(seen)
    assert all(failure.where.startswith("hopper.cu:") for failure in seen.failures)


@emulated
@pytest.mark.parametrize("variant", [3, 4, 5], ids=["no trigger", "other work between", "one thread waits for all"])
def test_a_dependent_launch_that_cannot_overlap(probe, variant):
    assert not probe("dependent", torch.zeros(128), X, variant=variant).failures


@emulated
@pytest.mark.parametrize(("name", "symptom"), [("named", "barrier misuse"), ("mirror", "trap")])
def test_a_barrier_that_cannot_work(probe, name, symptom):
    with pytest.raises(KernelFault) as raised:
        probe(name, torch.zeros(512), X, variant=2, **PROGRAMS[name][0])
    assert raised.value.failure.symptom == symptom


@pytest.mark.parametrize(("size", "variant"), [(2, 0), (8, 0), (16, 1)])
def test_a_cluster_from_the_launch(probe, device, size, variant):
    probe("clustered", out := torch.zeros(16, device=device), n=size, variant=variant, grid=16)
    assert out.tolist() == [block % size for block in range(16)]


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("clustered", {"n": 2, "grid": 3}),
        ("clustered", {"n": 16, "grid": 16}),
        ("neighbours", {"grid": 6}),
        ("mirror", {"grid": 5000}),
    ],
)
def test_a_launch_that_the_card_turns_down(probe, device, name, shape):
    with pytest.raises(KernelFault) as raised:
        probe(name, torch.zeros(512, device=device), **shape)
    assert raised.value.failure.check == "launch"


@emulated
def test_an_unknown_attribute_is_not_ignored(probe):
    with pytest.raises(CannotEmulate, match="a launch with this attribute"):
        probe("clustered", torch.zeros(2), n=2, variant=2, grid=2)
