"""Why a build failed: the source is broken, or it needs something that the emulator lacks."""

import contextlib
import re
import subprocess
from collections.abc import Iterator, Mapping

from verify.model.failure import Failure
from verify.model.symptoms import Symptom
from verify.modes.cuda import lines
from verify.modes.observation import CannotEmulate, KernelFault, does_not_compile

# What the emulator lacks, and how source that uses it is known.
_ABSENT = {
    "Thrust": r"\bthrust::",
    "cuBLASLt": r"\bcublasLt\w+",
    "cuDNN": r"\bcudnn[A-Z]\w+",
    "cuFFT": r"\bcufft[A-Z]\w+",
    "cuSPARSE": r"\bcusparse[A-Z]\w+",
    "cuSOLVER": r"\bcusolver[A-Z]\w+",
    "textures": r"\btex[123]D\w*|cudaTextureObject_t",
    "torch's CUDA random generator": r"CUDAGeneratorImpl|PhiloxCudaState|getDefaultCUDAGenerator",
}
_IN_PART = {
    "cooperative groups": r"using namespace cooperative_groups",
    "libcu++": r"(?<![:\w])cuda::(?:pipeline|barrier|memcpy_async|atomic|device|ptx)",
    "CUTLASS": r"\b(?:cutlass|cute)::|namespace cute\b",
    "wmma": r"\bwmma\b",
    "CUB": r"\bcub::|namespace cub\b",
    "cuBLAS": r"\bcublas[A-Z]\w+|cuda::blas",
}

_ERROR = re.compile(r"[\d)]: (?:fatal |catastrophic )?error(?: #[\w-]+)?: (.*)")
_PLACE = re.compile(r"^(/.+?)[:(](\d+)[:)]", re.MULTILINE)
_UNDECLARED = re.compile(r"'(\w+)' (?:was not declared|does not name a type|has not been declared)")
_CERTAIN = re.compile(
    r"expected (?:'[;)}\]]'|',' or ';')|missing terminating|stray |unterminated |redefinition of .*PyInit_"
    r"|too (?:few|many) arguments to function '(?!.*\b(?:cuda|__))|'(?:const )?class at::Tensor' has no member"
)
_CUDA_NAME = re.compile(
    r"__\w+|cu[A-Z]\w+|cuda[A-Z]\w+|curand\w+|CU\w+|C10_\w+|AT_\w+|TH[A-Z]\w+|nv\w+|h2?[a-z]{3,6}\d*|atomic\w+|make_\w+"
    r"|(?:erfc?inv|erfcx|normcdfinv|r?norm(?:[34]d)?|rcbrt|rhypot|sincospi|sinpi|cospi|cyl_bessel_i[01])f?|clock64|\w+4_\d\da"
)


def first_error(output: str) -> tuple[str, str]:
    """The compiler's words, and where."""
    if found := _ERROR.search(output):
        # An error within a header is traced to the user's line just before it or just after.
        before, after = _PLACE.findall(output[: found.end()]), _PLACE.findall(output[found.end() :])
        return found[1].strip(), lines.first_own((file, int(line)) for file, line in [*before[::-1], *after])
    complaints = [
        line for line in output.splitlines() if re.search(r"error|undefined|multiple definition|cannot find", line)
    ]
    return (complaints or ["the compiler gave no reason"])[0].strip()[-300:], ""


def broken(name: str, output: str) -> KernelFault:
    error, where = first_error(output)
    return does_not_compile(Failure(Symptom.COMPILE_ERROR, f"{name} does not compile: {error}", where))


def _used(libraries: Mapping[str, str], source: bytes) -> list[str]:
    code = re.sub(r"//.*|(?s:/\*.*?\*/)", "", source.decode(errors="replace"))
    return [name for name, pattern in libraries.items() if re.search(pattern, code)]


def lacking(source: bytes) -> CannotEmulate | None:
    names = _used(_ABSENT, source)
    return CannotEmulate(f"the CUDA emulator lacks {', '.join(names)}") if names else None


def uses_a_library(source: bytes) -> bool:
    """One that the emulator has not, or has in part, so that a name which g++ does not know may be the library's."""
    return bool(_used(_ABSENT | _IN_PART, source))


def unbuildable(output: str) -> CannotEmulate:
    error, where = first_error(output)
    missing = _UNDECLARED.search(error) or re.match(r"(\S+): No such file", error)
    what = f"lacks {missing[1]}" if missing else f"cannot build this source: {error}"
    return CannotEmulate(f"the CUDA emulator {what}" + (f" ({where})" if where else ""))


def binding_is_broken(output: str, source: bytes) -> bool:
    """The two usual slips with load_inline, which no header can mend: a second module, or an undeclared function."""
    error, _ = first_error(output)
    undeclared = re.match(r"\W(\w+)\W was not declared", error)
    is_bound = undeclared is not None and f'm.def("{undeclared[1]}"'.encode() in source
    return is_bound or bool(re.search(r"error: redefinition of .*PyInit_", output))


def surely_broken(output: str) -> bool:
    """Whether nvcc would reject what g++ did, for when there is no nvcc to ask."""
    error, _ = first_error(output)
    if undeclared := _UNDECLARED.search(error):
        return not _CUDA_NAME.fullmatch(undeclared[1])
    return bool(_CERTAIN.match(error))


@contextlib.contextmanager
def unresolved_symbols(name: str, *, emulated: bool) -> Iterator[None]:
    """A function that is declared and never defined shows only when the library is loaded."""
    try:
        yield
    except (ImportError, OSError) as error:
        text = f"{error} {error.__cause__}"
        if "does not define module export function" in text:
            raise does_not_compile(Failure(Symptom.COMPILE_ERROR, f"{name} defines no Python module")) from None
        if not (symbol := re.search(r"undefined symbol: (\w+)", text)):
            raise
        readable = subprocess.run(["c++filt", symbol[1]], capture_output=True, text=True, check=False).stdout.strip()
        if emulated and re.match(r"[^(]*(?:\b(?:at|c10|torch|kv)::|^__|^cu)", readable):
            raise CannotEmulate(f"the CUDA emulator lacks {readable}") from None
        raise does_not_compile(
            Failure(Symptom.COMPILE_ERROR, f"{name} uses {readable}, which is never defined")
        ) from None
