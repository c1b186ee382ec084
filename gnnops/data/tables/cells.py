"""What the text of a cell means."""

import re
from collections.abc import Hashable
from typing import Any

from gnnops.data.columns import TRUTH, Column

NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf|infinity)"
# In any column. "Na" is an element, and "none" or "-" may be a class.
MISSING = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", r"\N"}
WITH_COMMA = re.compile(r"[-+−]?(?:\d*|\d{1,3}(?:[. '\xa0\u202f]\d{3})+),\d+(?:[eE][-+]?\d+)?")
DECIMALS_OR_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
ROUNDED_ID = r"^\d[.,]\d{4,}[eE]\+\d+$"  # as a spreadsheet or a float column leaves a long one

_NUMBER = re.compile(NUMBER, re.IGNORECASE | re.ASCII)
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}(?:[, '\xa0\u202f]\d{3})+(?:\.\d+)?")
# Such as ">10", "5%" and "5 nM", but not "5-HT1A" or "2a".
_QUANTITY = re.compile(
    r"[<>≤≥~=$€£(' ]*[-+−]?[\d.,]*\d(?:[eE][-+]?\d+)?(?:[ )'%€$*]*|\s*±.*|\s*[pnuµμm]M|\s\S{1,8})"
)
_MISSING_NUMBER = {"na", "n/a", "n.a.", "nd", "n.d.", "none", "null", "missing", *"-–—?."}
_WHOLE_ID = re.compile(r"(0|-?[1-9]\d{0,17})(?:[.,]0+)?", re.ASCII)
_SCIENTIFIC_ID = re.compile(r"\d(?:\.(\d+))?[eE]\+(0\d|1[0-4])", re.ASCII)


def parse_value(text: str, decimal_comma: bool = False) -> Hashable:
    """None, an int, a float or the text: "6.0" is always 6."""
    plain = text.replace("−", "-")
    if decimal_comma and WITH_COMMA.fullmatch(text):
        plain = re.sub(r"[.\s']", "", plain).replace(",", ".")
    elif not _NUMBER.fullmatch(plain):
        if not _GROUPED.fullmatch(text):
            return None if text in MISSING else text
        plain = re.sub(r"[,\s']", "", plain)
    if (number := float(plain)) != number:
        return None
    if abs(number) >= 2**53:
        return int(plain) if plain.isdecimal() and len(plain) < 39 else number
    return int(number) if number.is_integer() else number


def parse_id(text: str) -> int | str:
    """As `parse_value`, but "007" is not 7, "1.10" is not "1.1", and "NA" is a name."""
    if whole := _WHOLE_ID.fullmatch(text):
        return int(whole[1])
    # As NumPy and R write them, but not as a spreadsheet does, which rounds digits away.
    if (parts := _SCIENTIFIC_ID.fullmatch(text)) and float(text).is_integer():
        digits = (parts[1] or "").rstrip("0")
        if len(digits) < 4 or len(parts[1]) >= int(parts[2]):
            return int(float(text))
    return text


def is_whole(text: str) -> bool:
    return (text.isascii() and text.isdecimal()) or isinstance(parse_id(text), int)


def is_numeric(column: Column) -> bool:
    """Whether a column was meant to hold numbers. How often a value occurs has no say."""
    words = [v for v in column.values if isinstance(v, str) and v.lower() not in _MISSING_NUMBER]
    numbers = sum(isinstance(value, (int, float)) for value in column.values)
    names = [word for word in words if not _QUANTITY.fullmatch(word)]
    if all(name.lower() in TRUTH for name in names):
        return True
    return numbers + len(words) - len(names) >= len(names)


def as_numbers(column: Column) -> Column:
    """With the further spellings of a missing number understood, and those of 0 and 1 if the
    column holds nothing else."""

    def number(value: Any) -> Any:
        return None if isinstance(value, str) and value.lower() in _MISSING_NUMBER else value

    column = column.map(number)
    if any(value not in (None, 0, 1) for value in column.values if not isinstance(value, str)):
        return column
    return column.map(
        lambda value: TRUTH.get(value.lower(), value) if isinstance(value, str) else value
    )


def names_rows(column: Column) -> bool:
    """Whether it holds text that differs in every row."""
    filled = column.array(lambda value: value is not None, bool).sum()
    return len(column.present()) == filled > 1 and not is_numeric(column)
