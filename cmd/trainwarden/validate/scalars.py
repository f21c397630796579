"""What an unquoted word means to kubectl, whose YAML is neither version 1.1 nor 1.2."""

import math
import re

_WORDS: dict[str, bool | None] = {
    **{form: True for w in ("y", "yes", "true", "on") for form in (w, w.title(), w.upper())},
    **{form: False for w in ("n", "no", "false", "off") for form in (w, w.title(), w.upper())},
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO]?[0-7]+|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_MAX_NUMBER_LENGTH = 400

Scalar = str | int | float | bool | None


def resolve(word: str) -> Scalar:
    """Raises ValueError for what JSON cannot hold. Dates and times like 1:30 stay strings."""
    if word in _WORDS:
        return _WORDS[word]
    if _NOT_FINITE.fullmatch(word):
        raise ValueError(f"{word} is not a number that Kubernetes can take")
    if word[0] not in "+-.0123456789" or len(word) > _MAX_NUMBER_LENGTH:
        return word
    digits = word if word[0] == "." else word.replace("_", "")
    if _INTEGER.fullmatch(digits):
        number = int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
        if -(2**63) <= number < 2**64:
            return number
    if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)):
        return as_sent(float(digits))
    return word


def is_misread(text: str) -> bool:
    """Whether the string needs quotes. PyYAML would leave them off `y`, `1e3` and `0o7`."""
    try:
        return not isinstance(resolve(text), str)
    except ValueError:
        return True


def as_sent(number: float) -> int | float:
    """Go writes 2.0 as 2, which is then an integer."""
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


def as_key(value: Scalar) -> str:
    if value is None:
        raise ValueError("a key is null; quote it")
    return str(value).lower() if isinstance(value, bool) else str(value)
