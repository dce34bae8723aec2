"""Bulk copies and reductions, plain and through tensor maps."""

import itertools
import math
import re
import struct
from pathlib import Path

import pytest
import torch

from verify.modes.cuda import library
from verify.modes.device import device_name

pytestmark = pytest.mark.usefixtures("on_hopper")

SOURCE, BUFFER = Path(__file__).with_name("tma.cu"), 4096
# In the order of CUtensorMapDataType, each with a dtype of the same width and kind.
TYPES = {
    **{"u8": torch.uint8, "u16": torch.int16, "u32": torch.int32, "s32": torch.int32, "u64": torch.int64},
    **{"s64": torch.int64, "f16": torch.half, "f32": torch.float, "f64": torch.double, "bf16": torch.bfloat16},
    **dict.fromkeys(("f32 ftz", "tf32", "tf32 ftz"), torch.float),
}
WAYS = ["load", "store", "add", "min", "max", "inc", "dec", "and", "or", "xor"]
SWIZZLES = [0, 32, 64, 128]


def described(kind, sizes, box, at=(), way="load", swizzle=0, nan=False, steps=(), start=0, strides=None):
    """A `Copy`. The innermost axis comes first, and rows lie at multiples of 32 bytes."""
    width, steps = TYPES[kind].itemsize, (*steps, *[1] * 5)[:5]
    pitch = math.ceil(sizes[0] * width / 32) * 32
    strides = strides or [0, *(pitch * math.prod(sizes[1:axis]) for axis in range(1, len(sizes)))]
    landing = (
        width
        * box[0]
        * math.prod(math.ceil(size / max(step, 1)) for size, step in zip(box[1:], steps[1:], strict=False))
    )
    head = [list(TYPES).index(kind), len(sizes), SWIZZLES.index(swizzle), nan, WAYS.index(way)]
    lists = [(*each, *[0] * 5)[:5] for each in (sizes, strides, box, steps, at)]
    return struct.pack("32q", *head, landing * (way == "load"), start, *itertools.chain(*lists))


def padded(values):
    raw = values.view(torch.uint8)
    return torch.nn.functional.pad(raw, (0, BUFFER + 4 - len(raw))).to(device_name())


def copied(tensor, image, *layout, launcher="box", **options):
    """The side that the copy writes. After a load its last word says whether the count of bytes was right."""
    tensor, image = padded(tensor), padded(image)
    launch = library.load(SOURCE).launcher(launcher, "PP256s")
    launch(image.data_ptr(), tensor.data_ptr(), described(*layout, **options))
    return (image if options.get("way", "load") == "load" else tensor).cpu()


def moved(*layout, **options):
    """Each byte of the source tells which piece of 16 it lay in."""
    source, target = (torch.arange(BUFFER) // 16 % 250 + 1).to(torch.uint8), torch.full([BUFFER], 255).to(torch.uint8)
    sides = (source, target) if options.get("way", "load") == "load" else (target, source)
    return (), copied(*sides, *layout, **options), 0


def test_boxes(held_to_the_card):
    results = {}
    for way, swizzle in itertools.product(WAYS[:2], SWIZZLES):
        box, corners = [(swizzle or 48) // 2, 11], [(0, 0), (8, 3), (64, 15), (80, 0), (0, 20)]
        for at, start in itertools.product(corners + [(-8, -2), (-800, 0)] * (way == "load"), (0, 384)):
            name = f"{way} at {at}, swizzle {swizzle}, start {start}"
            results[name] = moved("bf16", [75, 20], box, at, way=way, swizzle=swizzle, start=start)
    for way, rank in itertools.product(WAYS[:2], range(1, 6)):
        sizes, box, at = [27, 3, 4, 2, 3][:rank], [32, 2, 3, 2, 2][:rank], [16, 2, 1, 0, 2][:rank]
        results[f"{way} of rank {rank}"] = moved("u8", sizes, box, at, way=way, swizzle=32)
    for kind in list(TYPES)[6:10]:
        box = [32 // TYPES[kind].itemsize, 4]
        results[f"{kind} filled with NaN"] = moved(kind, [3, 2], box, (0, -1), nan=True)
    held_to_the_card("tma-boxes.npz", results)


def test_boxes_that_are_narrower_than_their_swizzle(held_to_the_card):
    results = {
        f"{way} of {width} bytes, swizzle {swizzle}": moved(
            "u8", [150, 20], [width, 11], (16, 2), way=way, swizzle=swizzle
        )
        for way, (width, swizzle) in itertools.product(WAYS[:2], [(16, 32), (32, 64), (48, 64), (32, 128), (64, 128)])
    }
    held_to_the_card("tma-narrow.npz", results)


def test_boxes_that_skip_rows(held_to_the_card):
    results = {
        f"{way} with steps {steps}": moved("u32", [20, 9, 4], [8, 7, 3], (4, 3, 1), way=way, steps=steps)
        for way, steps in itertools.product(WAYS[:2], [(1, 2, 1), (1, 3, 2), (1, 8, 3)])
    }
    held_to_the_card("tma-steps.npz", results)


def test_a_map_that_the_kernel_edits(held_to_the_card):
    results = {
        way: moved("u16", [40, 9], [32, 7], (16, 4), way=way, swizzle=64, launcher="replacing") for way in WAYS[:2]
    }
    held_to_the_card("tma-replaced.npz", results)


def test_maps_that_convert(edge_values, held_to_the_card):
    ties = torch.tensor([0x3F801000, 0x3F803000, 0x3F800FFF, 0x3F801001, 0x7F7FF000, 0x7F800001, 0x007FF000, 0x1000])
    values = torch.cat([edge_values(torch.float), ties.int().view(torch.float), -ties.int().view(torch.float)])
    results = {}
    for kind, way in itertools.product(["f32", *list(TYPES)[10:]], WAYS[:2]):
        sides = (values, torch.zeros(32)) if way == "load" else (torch.zeros(32), values)
        got = copied(*sides, kind, [32, 1], [32, 2], way=way, nan=True)
        results[f"{way} of {kind}"] = (), got.view(torch.int32)[:64], 0
    held_to_the_card("tma-conversions.npz", results)


REDUCED = {
    "add": ["u32", "s32", "u64", "f16", "bf16", "f32"],
    **{way: ["u32", "s32", "u64", "s64", "f16", "bf16"] for way in ("min", "max")},
    **{"inc": ["u32"], "dec": ["u32"], "and": ["u32"], "or": ["u32"], "xor": ["u64"]},
}


def test_reductions_of_boxes(operands, held_to_the_card):
    results = {}
    for way, kind in ((way, kind) for way, kinds in REDUCED.items() for kind in kinds):
        old, new, _ = operands(TYPES[kind])
        got = copied(old, new, kind, [16, 16], [16, 16], way=way)
        results[f"{way}.{kind}"] = (old, new), got[: old.nbytes].view(old.dtype), 0
    held_to_the_card("tma-reductions.npz", results)


def test_reductions_of_stretches(operands, held_to_the_card):
    results = {}
    for way, name in enumerate(re.findall(r'BULK\("([\w.]+)"\)', SOURCE.read_text())):
        old, new, _ = operands(TYPES[re.sub(r"^b(?=\d)", "u", name.split(".")[-1])])
        tensor, image = padded(old), padded(new)
        library.load(SOURCE).launcher("stretch", "PPii")(image.data_ptr(), tensor.data_ptr(), way, old.nbytes)
        results[name] = (old, new), tensor[: old.nbytes].view(old.dtype), 0
    held_to_the_card("bulk-reductions.npz", results)


ENCODINGS = [
    *({"sizes": sizes} for sizes in ([0, 8], [8, 0], [1, 1], [8, 2**32], [8, 2**32 + 1])),
    *({"box": box} for box in ([0, 8], [4, 8], [12, 8], [256, 256], [264, 1], [8, 0], [8, 257])),
    *({"strides": [0, stride]} for stride in (0, 8, 16, 24, 2**40 - 16, 2**40)),
    *({"steps": steps} for steps in ([1, 0], [1, 8], [1, 9], [0, 1], [9, 1])),
    *(
        {"swizzle": swizzle, "box": [width, 8]}
        for swizzle in SWIZZLES[1:]
        for width in (8, swizzle // 2, swizzle // 2 + 8)
    ),
    *({"kind": kind, "nan": True, "box": [16, 8]} for kind in TYPES),
    *({"sizes": [64, 64, 64], "box": [256, 256, depth]} for depth in (1, 2)),
    *({"sizes": [64, 64, 64], "box": [64, 8, depth]} for depth in (226, 227, 228, 229, 256)),
    {"shift": 8},
]


def test_the_limits_of_a_map(held_to_the_card):
    tensor, results = torch.zeros(16, device=device_name()), {}
    for change in ENCODINGS:
        layout, code = {"kind": "f16", "sizes": [64, 8], "box": [8, 8]} | change, torch.zeros(1, dtype=torch.int32)
        base = tensor.data_ptr() + layout.pop("shift", 0)
        library.load(SOURCE).launcher("encoding", "PP256s")(code.data_ptr(), base, described(**layout))
        results[str(change)] = (), code, 0
    held_to_the_card("tma-limits.npz", results)
