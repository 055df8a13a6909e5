"""A range of whole numbers, as ranges of their digits."""

from collections.abc import Iterator

DigitRange = tuple[int, int]


def split_range(low: int, high: int, width: int, base: int) -> Iterator[list[DigitRange]]:
    """17 to 42, in two decimal digits, is 1[7-9], [2-3][0-9] and 4[0-2]."""
    if width == 0:
        yield []
        return
    unit = base ** (width - 1)
    while low <= high:
        first, start = divmod(low, unit)
        last = (high + 1) // unit - 1  # the last leading digit after which any digits may follow
        if start == 0 and last >= first:
            yield [(first, last), *[(0, base - 1)] * (width - 1)]
            low = (last + 1) * unit
        else:
            for rest in split_range(start, min(high - first * unit, unit - 1), width - 1, base):
                yield [(first, first), *rest]
            low = (first + 1) * unit


def in_digits(low: int, high: int, width: int, base: int) -> str:
    """A regular expression for these numbers in just `width` digits, of either case."""

    def one_digit(first: int, last: int) -> str:
        digits = "0123456789abcdef"[first : last + 1]
        return f"[{''.join(dict.fromkeys(digits + digits.upper()))}]"

    rows = split_range(low, high, width, base)
    return "(?:" + "|".join("".join(one_digit(*each) for each in row) for row in rows) + ")"
