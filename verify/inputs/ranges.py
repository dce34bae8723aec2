"""`verify.sizes`: the sizes that one axis may take."""

from dataclasses import dataclass

from verify.errors import UsageError


@dataclass(frozen=True)
class SizeRange:
    min: int = 0
    max: int | None = None
    multiple_of: int = 1
    power_of_two: bool = False

    def nearest(self, size: int) -> int:
        """The least allowed size from `size` up, or else the greatest allowed."""
        size = max(size, self.min)
        if self.power_of_two:
            size = 1 << (max(size, self.multiple_of) - 1).bit_length()
            return size if self.max is None else min(size, 1 << self.max.bit_length() >> 1)
        size += -size % self.multiple_of
        return size if self.max is None else min(size, self.max - self.max % self.multiple_of)


def sizes(*, min: int = 0, max: int | None = None, multiple_of: int = 1, power_of_two: bool = False) -> SizeRange:
    """The sizes that one axis may take.

    Args:
        min: The least size.
        max: The greatest size. By default there is none.
        multiple_of: Every size is a multiple of this.
        power_of_two: Every size is a power of two.
    """
    if not all(isinstance(number, int) for number in (min, multiple_of, 0 if max is None else max)):
        raise UsageError("min, max and multiple_of are whole numbers")
    if min < 0 or multiple_of < 1:
        raise UsageError("sizes need min >= 0 and multiple_of >= 1")
    allowed = SizeRange(min, max, multiple_of, power_of_two)
    least = allowed.nearest(0)
    if least < min or least % multiple_of:
        raise UsageError(f"no size fits min={min}, max={max}, multiple_of={multiple_of}")
    return allowed


def spell_range(allowed: SizeRange) -> str:
    changed = (f"{key}={value}" for key, value in vars(allowed).items() if value != getattr(SizeRange, key))
    return f"verify.sizes({', '.join(changed)})"
