"""Reads the lengths that a user has: a list, ranges, or a CSV file as a spreadsheet saves it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

from harness.core.errors import UsageError
from harness.core.text import decode_text
from harness.store.limited import read_limited

MAX_LENGTHS = 10_000  # distinct ones
MAX_FILE_BYTES = 16 * 2**20
_LARGEST = 10**15

_FORMS = "give a list (n=64,77x1000), a range (n=50..99 or n=50..500..10) or a CSV file (n=lengths.csv)"
_ITEM = re.compile(r"(\d+)(?:(?:\.\.|:|-)(\d+)(?:(?:\.\.|:)(\d+))?)?(?:[x*](\d+))?", re.ASCII | re.IGNORECASE)
_LENGTH_WORDS = {"length", "lengths", "len", "size", "sizes"}
_COUNT_WORDS = {"calls", "call", "count", "counts", "frequency", "freq", "times", "occurrences"}
_LOOKS_NUMERIC = re.compile(r"[-+]?\.?\d[\d.,' ]*(e[-+]?\d+)?", re.IGNORECASE)
_DAMAGED_NUMBER = re.compile(r"nan|-?inf|#?n/?a|null|none|#\S+[!?]|(about|approx\.?|ca\.?|[~<>]) ?\d+", re.IGNORECASE)

Row = tuple[int, list[str]]  # a line number, and its cells


def read_lengths(name: str, text: str) -> dict[int, int]:
    """The number of calls at each length, in order. A length that is given twice has its calls added up."""
    text = text.strip()
    if not text:
        raise UsageError(f"--sizes {name}= is empty; {_FORMS}")
    items = [item for item in re.split(r"[,;\s]+", text.strip("[]()")) if item]
    matches = [_ITEM.fullmatch(item) for item in items]
    path = Path(text).expanduser()
    if items and all(matches):
        calls = _from_items([match for match in matches if match])
    elif len(text) < 1000 and _is_file(path):
        calls = _from_table(path, name)
    elif re.search(r"/|\.[a-z]{2,4}$", text, re.IGNORECASE):
        raise UsageError(f"--sizes {name}=: there is no file {text}")
    else:
        culprit = next((item for item, match in zip(items, matches, strict=True) if not match), text)
        raise UsageError(f"--sizes {name}=: {culprit[:40]!r} is not a whole number; {_FORMS}")
    calls = {length: count for length, count in sorted(calls.items()) if count}
    if not calls:
        raise UsageError(f"--sizes {name}=: no length has any calls")
    if 0 in calls or max(*calls, *calls.values()) > _LARGEST:
        raise UsageError(f"--sizes {name}=: lengths and counts run from 1 to {_LARGEST:.0e}; remove the others")
    _check_count(len(calls))
    return calls


def _is_file(path: Path) -> bool:
    try:
        return path.exists() and not path.is_dir()
    except (OSError, ValueError):
        return False


def _check_count(count: int) -> None:
    if count > MAX_LENGTHS:
        raise UsageError(f"{count:,} distinct lengths are over the limit of {MAX_LENGTHS:,}; give a sample of them")


def _from_items(items: Sequence[re.Match[str]]) -> dict[int, int]:
    calls: Counter[int] = Counter()
    for item in items:
        if len(item[0]) > 80:
            raise UsageError(f"{item[0][:20]}... is too large for a length")
        if re.match(r"0\d", item[0]):
            raise UsageError(f"{item[0]!r} starts with 0; write lengths with no thousands separator")
        first, last, step, count = int(item[1]), int(item[2] or item[1]), int(item[3] or 1), int(item[4] or 1)
        if last < first or not step:
            raise UsageError(f"the range {item[0]!r} is empty; write FIRST..LAST or FIRST..LAST..STEP, lower first")
        _check_count((last - first) // step + 1)
        calls.update(dict.fromkeys(range(first, last + 1, step), count))
        _check_count(len(calls))
    return calls


def _from_table(path: Path, name: str) -> dict[int, int]:
    rows = _rows(path)
    start = next((i for i, (_, cells) in enumerate(rows) if _holds_data(cells)), len(rows))
    wanted = {name.lower(), *_LENGTH_WORDS}
    # Rows above the header are titles, and may hold a number, such as a year.
    headers = [i for i, (_, cells) in enumerate(rows[:50]) if _names_a_column(cells, wanted)]
    start = headers[0] + 1 if headers else start
    header, data = (rows[start - 1][1] if start else []), rows[start:]
    data = [row for row in data if row[1] != header and not re.match(r"(grand )?(total|sum)\b", _label(row[1]))]
    if not data:
        raise UsageError(f"{path} holds no lengths; put one in each row, and optionally a count of calls beside it")
    if len(data) == 1 and not header and len(data[0][1]) > 2:
        data = [(data[0][0], [cell]) for cell in data[0][1] if cell]
    length_at, count_at = _columns(path, header, data, name)
    calls: Counter[int] = Counter()
    for line, cells in data:
        length, count = (cells[at] if at is not None and at < len(cells) else "" for at in (length_at, count_at))
        calls[_whole(length, f"{path}, line {line}")] += _whole(count, f"{path}, line {line}") if count else 1
    return calls


def _label(cells: Sequence[str]) -> str:
    return next(cell for cell in cells if cell).lower()


def _words(cell: str) -> set[str]:
    return set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower()))


def _names_a_column(cells: Sequence[str], wanted: set[str]) -> bool:
    return not any(map(_is_numeric, cells)) and any(cell.lower() in wanted for cell in cells)


def _holds_data(cells: Sequence[str]) -> bool:
    """A damaged first number must not pass for a header."""
    return any(_is_numeric(cell) or _DAMAGED_NUMBER.fullmatch(cell) for cell in cells)


def _is_numeric(cell: str) -> bool:
    return _LOOKS_NUMERIC.fullmatch(cell) is not None


def _rows(path: Path) -> list[Row]:
    data = read_limited(path, MAX_FILE_BYTES, "give each length once, with a count")
    text = decode_text(data)
    if "\0" in text:
        raise UsageError(f"{path} is not a text file; save it as CSV")
    text = re.sub(r"[\xa0\u202f\u2009\ufffd]", " ", re.sub(r"\r\n?", "\n", text)).replace("\ufeff", "").rstrip("\x1a")
    text = re.sub(r'(?im)^(#\s[^,;\t\n]*|"?sep=."?)$', "", text)
    unquoted = re.sub(r'"[^"]*"', "", text)
    last_lines = [line for line in unquoted.splitlines() if line.strip()][-5:]
    delimiter = next((mark for mark in "\t;|" if sum(mark in line for line in last_lines) * 2 > len(last_lines)), ",")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip().removeprefix("'") for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UsageError(f"{path}, line {reader.line_num}: {error}") from None
    return [(line, cells) for line, cells in rows if any(cells)]


def _columns(path: Path, header: Sequence[str], data: Sequence[Row], name: str) -> tuple[int, int | None]:
    """Which column holds the lengths, and which the counts."""
    numeric = sorted({at for _, cells in data for at, cell in enumerate(cells) if _is_numeric(cell)})
    fix = f"start the file with a header that calls one column {name} and, if there are counts, another calls"
    exact = [at for at, cell in enumerate(header) if cell.lower() == name.lower()]
    counts = [at for at, cell in enumerate(header) if _words(cell) & _COUNT_WORDS and at not in exact]
    lengths = exact or [at for at, cell in enumerate(header) if _words(cell) & _LENGTH_WORDS and at not in counts]
    counts = [at for at in counts if header[at].lower() == "calls"] or counts
    widths = {len(cells) for _, cells in data}
    for line, cells in data:
        is_stray = any(cells[len(header) :]) if header else len(widths) > 1 and re.fullmatch(r"\d{3}", cells[-1])
        if is_stray and len(cells) > min(len(header) or min(widths), *widths):
            raise UsageError(f"{path}, line {line} has an extra column, or a comma in a number; {fix}")
    rest = [at for at in numeric if at not in counts and not (at < len(header) and not header[at])]
    if not lengths and len(numeric) == 1:
        return numeric[0], None
    if not header and len(numeric) == 2:
        return numeric[0], numeric[1]
    if len(lengths := lengths or rest) != 1 or len(counts) > 1:
        raise UsageError(f"{path}: cannot tell which columns hold the lengths and the counts; {fix}")
    return lengths[0], counts[0] if counts else None


def _whole(cell: str, where: str) -> int:
    """Takes 128, 128.0, 1.28E+02 and 1 024. Refuses 1.024, which is a fraction in one country and 1024 in the next."""
    digits = cell.removeprefix("+")
    if re.fullmatch(r"[1-9]\d{0,2}([ ',])\d{3}(\1\d{3})*(\.0+)?|[1-9]\d{0,2}(\.)\d{3}(\.\d{3})+", digits, re.ASCII):
        digits = re.sub(r"\D", "", re.sub(r"(?<=[ ',]\d{3})\.0+$", "", digits))
    elif re.fullmatch(r"[1-9]\d{0,2}\.\d{3}|0\d\d", digits):
        raise UsageError(f"{where}: {cell!r} is ambiguous; save the numbers with no thousands separator or decimals")
    if re.fullmatch(r"\d{1,30}([.,]\d{1,30})?(e[-+]?\d\d?)?", digits, re.ASCII | re.IGNORECASE):
        value = Decimal(digits.replace(",", "."))
        if value == value.to_integral_value():
            return int(value)
    raise UsageError(f"{where}: {cell[:40]!r} is not a whole number, 0 or more; correct or remove that row")
