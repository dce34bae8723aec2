"""wgmma in each type and layout. The inputs come from numpy's frozen generator, and the card's sums are recorded."""

import itertools

import numpy as np
import pytest
import torch

from verify.modes.cuda import library
from verify.modes.device import device_name

pytestmark = pytest.mark.usefixtures("on_hopper")

IMAGE = 32768  # bytes of shared memory for each operand
DTYPES = {
    **{"f16": torch.half, "bf16": torch.bfloat16, "tf32": torch.float, "f32": torch.float, "s32": torch.int32},
    **{"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2, "s8": torch.int8, "u8": torch.uint8},
}
FLOATS = ["f32.f16.f16", "f32.bf16.bf16", "f32.tf32.tf32", "f32.e4m3.e4m3", "f32.e5m2.e4m3", "f16.f16.f16"]
FLOATS += ["f16.e4m3.e5m2"]
INTEGERS = ["s32.s8.s8", "s32.u8.s8", "satfinite.s32.s8.u8"]
# The columns, the types, whether A is in registers, and the operands after the descriptors.
FORMS = {
    **{types: (8, types, False, "1, 1, 1" + ", 0, 0" * types.endswith("f16")) for types in FLOATS},
    **{types: (8, types, False, "1") for types in INTEGERS},
    "negated": (8, "f32.f16.f16", False, "1, -1, 1, 0, 0"),
    "fresh": (8, "f32.bf16.bf16", False, "0, 1, 1, 0, 0"),
    "transposed": (8, "f32.bf16.bf16", False, "1, 1, 1, 1, 1"),
    "wide": (136, "f32.bf16.bf16", False, "1, 1, 1, 0, 0"),
    "wide and transposed": (136, "f32.bf16.bf16", False, "1, 1, 1, 0, 1"),
    "held f16": (8, "f32.f16.f16", True, "1, 1, -1, 1"),
    "held tf32": (8, "f32.tf32.tf32", True, "1, 1, 1"),
    "held e4m3": (8, "f32.e4m3.e4m3", True, "1, 1, 1"),
    "held s8": (8, "s32.s8.s8", True, "1"),
}
KERNEL = """
__global__ void product{number}(uint32_t* sums, const uint4* images, uint64_t a, uint64_t b) {{
  extern __shared__ __align__(1024) uint4 image[];
  for (int at = threadIdx.x; at < {image} / 8; at += 128) image[at] = images[at];
  asm volatile("fence.proxy.async;");
  __syncthreads();
  a += __cvta_generic_to_shared(image) >> 4, b += (__cvta_generic_to_shared(image) + {image}) >> 4;
  const uint4 held = image[threadIdx.x];
  uint32_t d[{count}];
  for (int at = 0; at < {count}; ++at) d[at] = sums[{count} * threadIdx.x + at];
  asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.{instruction};"
               "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
               : {sums} : "l"(a), "l"(b), "r"(held.x), "r"(held.y), "r"(held.z), "r"(held.w) : "memory");
  for (int at = 0; at < {count}; ++at) sums[{count} * threadIdx.x + at] = d[at];
}}
static void form{number}(uint32_t* sums, const uint4* images, uint64_t a, uint64_t b) {{
  cudaFuncSetAttribute(product{number}, cudaFuncAttributeMaxDynamicSharedMemorySize, 2 * {image});
  product{number}<<<1, 128, 2 * {image}>>>(sums, images, a, b);
}}
KV_EXPORT(form{number})
"""


def dtypes_of(form):
    """Of the sums, A and B."""
    return [DTYPES[name] for name in FORMS[form][1].split(".")[-3:]]


def kernel(number, form):
    (columns, types, holds_a, rest), (of_sums, of_a, _) = FORMS[form], dtypes_of(form)
    count = columns * of_sums.itemsize // 8
    registers = [f"%{at}" for at in range(count + 6)]
    a = f"{{{', '.join(registers[-4:])}}}" if holds_a else registers[count]
    operands = f"{{{', '.join(registers[:count])}}}, {a}, {registers[count + 1]}, {rest}"
    return KERNEL.format(
        number=number,
        image=IMAGE,
        count=count,
        instruction=f"m64n{columns}k{32 // of_a.itemsize}.{types} {operands}",
        sums=", ".join(f'"+r"(d[{at}])' for at in range(count)),
    )


@pytest.fixture(scope="module")
def multiply(tmp_path_factory):
    """Takes the images of A and B, and the sums in the order of the threads' registers."""
    source = tmp_path_factory.mktemp("wgmma") / "wgmma.cu"
    source.write_text("#include <kernel_verify/launcher.h>\n" + "".join(itertools.starmap(kernel, enumerate(FORMS))))

    def run(form, a, b, sums, descriptor):
        images = torch.cat([a.view(torch.uint8), b.view(torch.uint8)]).to(device_name())
        sums = sums.flatten().to(device_name(), copy=True)
        launch = library.load(source).launcher(f"form{list(FORMS).index(form)}", "PPQQ")
        launch(sums.data_ptr(), images.data_ptr(), descriptor, descriptor)
        return sums.cpu()

    return run


def descriptor(swizzle=0, leading=128, stride=256, start=0, base_offset=0):
    mode = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
    return start // 16 | leading // 16 << 16 | stride // 16 << 32 | base_offset << 49 | mode << 62


def image_of(matrix):
    """In the layout of `descriptor()`: tiles of 8 lines by 16 bytes."""
    tiles = matrix.contiguous().view(torch.uint8).view(-1, 8, 2, 16).transpose(1, 2).flatten()
    return torch.nn.functional.pad(tiles, (0, IMAGE - len(tiles)))


def drawn(random, kind, shape, dtype):
    if kind == "any bits" or not dtype.is_floating_point:
        return torch.from_numpy(random.randint(0, 256, (*shape[:-1], shape[-1] * dtype.itemsize), "u1")).view(dtype)
    tiny = torch.finfo(dtype).tiny
    scale = {"normal": 1, "spread": 2.0 ** random.randint(-6, 6, shape), "subnormal": tiny, "small": tiny**0.5 / 8}[
        kind
    ]
    return torch.from_numpy(random.standard_normal(shape) * scale).float().to(dtype)


# Of A, B and the sums.
DRAWS = [("normal",) * 3, ("spread",) * 3, ("subnormal", "normal", "subnormal"), ("small", "small", "subnormal")]
DRAWS += [("any bits", "normal", "normal")]


def test_arithmetic(multiply, edge_values, held_to_the_card):
    results = {}
    for form in (*FLOATS, *INTEGERS, "negated", "fresh"):
        random, (of_sums, of_a, of_b) = np.random.RandomState(0), dtypes_of(form)
        depth = 32 // of_a.itemsize
        cases = {}
        for half in range(2):  # each pair of edge values is the only product of four sums
            a, b = torch.zeros(64, depth).to(of_a), torch.zeros(8, depth).to(of_b)
            a[:, 3], b[:, 3] = edge_values(of_a).repeat(4), edge_values(of_b)[8 * half : 8 * half + 8]
            cases[f"edges {half}"] = a, b, edge_values(of_sums)[random.randint(0, 16, 512) * (np.arange(512) > 127)]
        for kinds in DRAWS if form in FLOATS else DRAWS[:1]:
            shapes = [(64, depth), (8, depth), (512,)]
            operands = zip(kinds, shapes, (of_a, of_b, of_sums), strict=True)
            cases[", ".join(kinds)] = [drawn(random, *each) for each in operands]
        for name, (a, b, sums) in cases.items():
            results[f"{form}: {name}"] = (), multiply(form, image_of(a), image_of(b), sums, descriptor()), 0
    held_to_the_card("wgmma-arithmetic.npz", results)


def in_layout(multiply, form, **layout):
    """All of shared memory holds small whole numbers, so the sums are exact and tell which were read."""
    random, (of_sums, *of_operands) = np.random.RandomState(0), dtypes_of(form)
    a, b = (torch.from_numpy(random.randint(-3, 4, IMAGE // each.itemsize)).to(each) for each in of_operands)
    columns = FORMS[form][0]
    sums = multiply(form, a, b, torch.zeros(64 * columns, dtype=of_sums), descriptor(**layout))
    return (), sums[: 4 * columns if columns > 8 else None].to(torch.int16), 0


def test_layouts(multiply, held_to_the_card):
    forms = [form for form in FORMS if "." not in form] + FLOATS[2:4] + INTEGERS[:1]
    results = {
        f"{form}: swizzle {swizzle}": in_layout(multiply, form, swizzle=swizzle, leading=2048, stride=1024)
        for form, swizzle in itertools.product(forms, (0, 32, 64, 128))
    }
    held_to_the_card("wgmma-layouts.npz", results)


def test_matrices_that_start_inside_a_swizzle(multiply, held_to_the_card):
    starts = [(32, 0), (112, 0), (384, 0), (384, 3), (0, 1), (0, 6)]
    results = {
        f"{form}: swizzle {swizzle}, start {start}, base offset {offset}": in_layout(
            multiply, form, swizzle=swizzle, leading=2048, stride=1024, start=start, base_offset=offset
        )
        for form, swizzle, (start, offset) in itertools.product(("fresh", "transposed"), (32, 64, 128), starts)
    }
    held_to_the_card("wgmma-offsets.npz", results)
