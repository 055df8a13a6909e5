"""Terminals for numbers, in plain and in scientific form.

Two numbers compare by their magnitude, which is the power of ten of the first digit that is not 0,
and then by their digits. 0.025 and 2.5e-2 both have the magnitude -2 and the digits 25.
"""

from decimal import Decimal

from gateway.generation.grammar.digits import in_digits
from gateway.generation.grammar.rules import either
from gateway.generation.schema.values import Bound, Numbers, are_in_order, period_of

WHOLE = "(?:0|[1-9][0-9]*)"
ZEROS = r"(?:\.0{1,8})?"
MANTISSA = r"[1-9](?:\.[0-9]{1,17})?"
ANY_FLOAT = rf"/{WHOLE}(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?/"
# Not 1.5e3: a model that wrongly began 2.5 would have to make it 25.
ANY_INTEGER = rf"/{WHOLE}{ZEROS}(?:[eE]\+?[0-9]{{1,2}})?/"
# With an exponent, only one digit stands before the point. No regular expression can size the rest.
COMPARABLE = rf"/{WHOLE}(?:\.[0-9]+)?|(?:{MANTISSA}|0{ZEROS})[eE][+-]?[0-9]{{1,3}}/"
ZERO = Bound(Decimal(0))


def number_terminal(numbers: Numbers) -> str:
    unsigned = ANY_INTEGER if numbers.is_integer else ANY_FLOAT
    if numbers.choices is not None:
        spellings = (_exactly(each, numbers.is_integer) for each in sorted(numbers.choices))
        return f"/{'|'.join(spellings)}/"
    if numbers.step:
        unsigned = f"{unsigned} & {_multiples(numbers.step)}"
    low, high, options = numbers.low, numbers.high, []
    if are_in_order(ZERO, high):
        options.append(_between(unsigned, low, high))
    if low is None or low.value < 0:
        options.append(f'"-" {_between(unsigned, _negated(high), _negated(low))}')
    return either(options)


def _multiples(step: Decimal) -> str:
    """Of a step that divides a power of ten, in plain form. Only their last digits matter."""
    power = period_of(step)
    assert power is not None
    forms = []
    for count in range(int(Decimal(1).scaleb(power) / step)):
        whole, _, fraction = f"{(count * step).normalize():f}".partition(".")
        head = f"(?:{whole}|[0-9]*{whole.zfill(power)})" if power > 0 else "[0-9]+"
        num_free = max(0, -power)  # of the digits after the point
        if fraction:
            forms.append(rf"{head}\.[0-9]{{{num_free}}}{fraction[num_free:]}0*")
        else:
            forms.append(rf"{head}(?:\.[0-9]{{0,{num_free}}}0*)?")
    return f"/{'|'.join(forms)}/"


def _exactly(number: Decimal, is_integer: bool) -> str:
    """Short, since an enum may have thousands."""

    def with_zeros(text: str) -> str:
        whole, _, fraction = text.partition(".")
        return rf"{whole}\.{fraction.rstrip('0')}0*" if fraction.strip("0") else whole + ZEROS

    mantissa, _, power = f"{number:e}".partition("e")
    forms = [with_zeros(f"{number:f}")]
    if not (is_integer and len(_digits(number)) > 1):
        sign = "-" if number and int(power) < 0 else r"\+?"
        forms.append(f"{with_zeros(mantissa)}[eE]{sign}0*{abs(int(power)) if number else 0}")
    return "|".join(forms)


def _negated(bound: Bound | None) -> Bound | None:
    return bound and Bound(bound.value.copy_negate(), bound.is_exclusive)


def _between(unsigned: str, low: Bound | None, high: Bound | None) -> str:
    terms = [unsigned]
    if low and not are_in_order(low, ZERO):
        terms.append(_above(low.value, or_equal=not low.is_exclusive))
    if high:
        terms.append("~" + _above(high.value, or_equal=high.is_exclusive))
    if high or (low and low.value > 0):
        terms.append(COMPARABLE)
    return f"({' & '.join(terms)})"


def _above(limit: Decimal, or_equal: bool) -> str:
    if not limit:
        return "/.*/" if or_equal else "/[0.]*[1-9].*/"
    digits, power = _digits(limit), limit.adjusted()
    # They are greater from the first digit that differs, or have more that are not 0.
    greater = [
        rf"{_dotted(digits[:index])}[{int(digit) + 1}-9]"
        for index, digit in enumerate(digits)
        if digit != "9"
    ]
    greater.append(_dotted(digits) + "[0.]*[1-9]")
    options = [
        _magnitude(power + 1, None),
        f"{_magnitude(power, power)} & /[0.]*(?:{'|'.join(greater)}).*/",
    ]
    return either([*options, _equal(limit)] if or_equal else options)


def _equal(number: Decimal) -> str:
    if not number:
        return r"/[0.]+(?:[eE].*)?/"
    power = number.adjusted()
    return f"({_magnitude(power, power)} & /[0.]*{_dotted(_digits(number))}[0.]*(?:[eE].*)?/)"


def _digits(number: Decimal) -> str:
    return "".join(map(str, number.as_tuple().digits)).rstrip("0")


def _dotted(digits: str) -> str:
    return "".join(rf"{digit}\.?" for digit in digits)


def _magnitude(low: int, high: int | None) -> str:
    """Numbers whose magnitude is in this range."""
    forms = []
    if high is None or high >= 0:
        forms.append(rf"[1-9][0-9]{{{max(low, 0)},{'' if high is None else high}}}(?:\.[0-9]+)?")
        forms += _scientific(r"\+?", max(low, 0), 999 if high is None else high)
    if low < 0:
        fewest = 1 if high is None or high >= 0 else -high
        forms.append(rf"0\.0{{{fewest - 1},{-low - 1}}}[1-9][0-9]*")
        forms += _scientific("-", fewest, -low)
    if low <= 0 and (high is None or high >= 0):
        forms.append(f"{MANTISSA}[eE]-0+")
    return f"/{'|'.join(forms)}/"


def _scientific(sign: str, low: int, high: int) -> list[str]:
    """With an exponent in this range, of one to three digits."""
    limits = {width: min(high, 10**width - 1) for width in (1, 2, 3)}
    exponents = [in_digits(low, most, width, 10) for width, most in limits.items() if low <= most]
    return [f"{MANTISSA}[eE]{sign}(?:{'|'.join(exponents)})"] if exponents else []
