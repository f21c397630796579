"""Kubernetes' quantities, as whole thousandths so that sums are exact.

The official client has a parser too, but importing it would cost the controller 32 MiB.
"""

import math
import re
from fractions import Fraction
from functools import lru_cache

QUANTITY = re.compile(
    r"\+?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?"
)
ONE = 1000

_BINARY = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_DECIMAL = ("n", "u", "m", "", "k", "M", "G", "T", "P", "E")
_FACTORS = {
    **{suffix: Fraction(1024) ** power for power, suffix in enumerate(_BINARY)},
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(_DECIMAL, -3)},
}


@lru_cache(maxsize=1024)
def parse_quantity(text: str) -> int:
    """Zero for text that is no quantity. Validation reports that, and a sum need not."""
    match = QUANTITY.fullmatch(text.strip())
    if match is None:
        return 0
    suffix = match[3] or ""
    factor = _FACTORS.get(suffix) or Fraction(10) ** int(suffix[1:])
    return math.ceil(Fraction(match[1]) * factor * ONE)


def format_quantity(amount: int, *, binary: bool = False) -> str:
    if amount % ONE:
        return f"{amount}m"
    number, power = amount // ONE, 0
    while binary and number and number % 1024 == 0 and power < len(_BINARY) - 1:
        number, power = number // 1024, power + 1
    return f"{number}{_BINARY[power]}"
