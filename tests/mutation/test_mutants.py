import ast
import runpy
from pathlib import Path

MUTANTS = runpy.run_path(str(Path(__file__).with_name("mutants.py")))
mutants_of = MUTANTS["mutants_of"]

CUDA = """__global__ void kernel(T* out, Line in, int64_t n) {
  const int64_t i = blockIdx.x * 256;  // where i < n
  Acc<T> total = 0;
  __syncthreads();
  if (i < n) out[i] = in.data[i * in.stride];
}
void launch(int64_t n) { if (n < most) go(); }"""

TRITON = """@triton.jit
def kernel(out, x, n, steps):
    i = tl.program_id(0).to(tl.int64)
    tl.store(out + i, widen(tl.load(x + i * steps[0], mask=inside)), i < n)

def launch(n):
    return n < most"""


def changes(file, source):
    """Each mutant's operator, with the one line that it changes."""
    found = []
    for mutant in mutants_of(file, source):
        (line,) = set(mutant.apply(source).split("\n")) - set(source.split("\n"))
        found.append((mutant.operator, line.strip()))
    return sorted(found)


def test_cuda_is_changed_in_device_code_alone():
    assert changes("kernels_cuda/op.cu", CUDA) == [
        ("drop a barrier", ";"),
        ("drop a mask", "if (true) out[i] = in.data[i * in.stride];"),
        ("narrow an accumulator", "T total = 0;"),
        ("narrow an index", "const int i = blockIdx.x * 256;  // where i < n"),
        ("shift a bound", "if (i <= n) out[i] = in.data[i * in.stride];"),
        ("swap a stride", "if (i < n) out[i] = in.data[i];"),
    ]


def test_triton_is_changed_in_kernels_alone():
    assert changes("kernels_triton/op.py", TRITON) == [
        ("drop a mask", "tl.store(out + i, widen(tl.load(x + i * steps[0], mask=(inside) | True)), i < n)"),
        ("drop a mask", "tl.store(out + i, widen(tl.load(x + i * steps[0], mask=inside)), (i < n) | True)"),
        ("narrow an accumulator", "tl.store(out + i, (tl.load(x + i * steps[0], mask=inside)), i < n)"),
        ("narrow an index", "i = tl.program_id(0).to(tl.int32)"),
        ("shift a bound", "tl.store(out + i, widen(tl.load(x + i * steps[0], mask=inside)), i <= n)"),
        ("swap a stride", "tl.store(out + i, widen(tl.load(x + i * steps[1], mask=inside)), i < n)"),
    ]


def test_every_mutant_of_the_triton_kernels_is_still_python():
    for path in Path(__file__).parents[2].glob("kernels_triton/*.py"):
        source = path.read_text()
        original = ast.dump(ast.parse(source))
        assert all(ast.dump(ast.parse(mutant.apply(source))) != original for mutant in mutants_of(path.name, source))


def test_every_entry_of_the_equivalent_ones_names_a_mutant():
    for entry in MUTANTS["equivalents"]():
        file = entry.partition(": ")[0]
        source = (Path(__file__).parents[2] / file).read_text()
        assert any(mutant.is_named_by(entry, source) for mutant in mutants_of(file, source)), entry
