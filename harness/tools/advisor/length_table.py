"""Reads a CSV file of lengths and calls. Columns go by their whole names, and what could mean two things is refused."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from harness.core.errors import UsageError, unknown_name
from harness.core.text import decode_text
from harness.store.limited import read_limited

MAX_FILE_BYTES = 16 * 2**20

_LENGTH_NAMES = {"length", "lengths", "len", "size", "sizes", "sequence length", "seq len"}
_CALLS_NAMES = {"calls", "count", "counts", "call count", "frequency", "freq", "occurrences", "times", "requests"}
_ROW_NUMBER_NAMES = {"", "#", "id", "index"}
_TOTAL_NAMES = {"total", "totals", "grand total", "sum"}
_SUMMARY_NAMES = _TOTAL_NAMES | {"subtotal", "mean", "average", "median"}
_NUMBER = re.compile(r"[-+]?\.?\d[\d.,' ]*(e[-+]?\d+)?", re.IGNORECASE)
_DAMAGED_NUMBER = re.compile(r"nan|-?inf|#?n/?a|null|none|#\S+[!?]|(about|approx\.?|ca\.?|[~<>]) ?\d+", re.IGNORECASE)
_FRACTION = re.compile(r"\d*[.,](?!\d{3}$)\d*[1-9]\d*")
_ADD_A_HEADER = "add a first line that names the columns, such as length,calls"


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class _Table:
    header: list[str]  # empty if it has none
    rows: list[_Row]
    delimiter: str

    def title(self, column: int) -> str:
        return repr(self.header[column]) if self.header else f"column {column + 1}"

    def named(self, names: Collection[str]) -> list[int]:
        return [column for column, cell in enumerate(self.header) if _plain(cell) in names]

    def chosen(self, name: str) -> list[int]:
        if columns := self.named({_plain(name)}):
            return columns
        raise unknown_name("column", name, self.header)

    def whole_number_columns(self) -> list[int]:
        """Less those that only number the rows."""
        cells = {(column, cell) for row in self.rows for column, cell in enumerate(row.cells)}
        numeric = {column for column, cell in cells if _is_number(cell)}
        fractional = {column for column, cell in cells if _FRACTION.fullmatch(cell)} if self.header else set()
        return sorted((numeric - fractional or numeric) - set(self.named(_ROW_NUMBER_NAMES)))

    def number(self, row: _Row, column: int) -> int:
        try:
            return _whole(row.at(column), has_decimal_commas=self.delimiter == ";")
        except UsageError as error:
            raise UsageError(f"line {row.line}: {error}") from None


def read_table(
    path: Path, size: str, length_column: str | None, calls_column: str | None
) -> tuple[dict[int, int], str]:
    """The calls at each length, and a few words on where they were found."""
    text = decode_text(read_limited(path, MAX_FILE_BYTES, "give each length once, with a count"))
    length_names = {_plain(length_column)} if length_column else {_plain(size), *_LENGTH_NAMES}
    try:
        rows, delimiter = _rows(text)
        table = _table(rows, delimiter, length_names)
        _check_shape(table)
        lengths, counts = _columns(table, length_names, length_column, calls_column)
        data = _without_total(table, lengths, counts)
        calls: Counter[int] = Counter()
        for row in data:
            count = table.number(row, counts) if counts is not None and row.at(counts) else 1
            calls[table.number(row, lengths)] += count
    except (UsageError, csv.Error) as error:
        raise UsageError(f"{path}: {error}") from None
    source = f"{path}: lengths in {table.title(lengths)}, "
    source += "one call a row" if counts is None else f"calls in {table.title(counts)}"
    used = {row.line for row in data}
    if left_out := [str(row.line) for row in rows if row.line not in used and row.cells != table.header]:
        source += f"; left out line(s) {', '.join(left_out)}"
    return calls, source


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").rstrip(":").split())


def _is_number(cell: str) -> bool:
    """A damaged number counts, or it could pass for a header."""
    return bool(_NUMBER.fullmatch(cell) or _DAMAGED_NUMBER.fullmatch(cell))


def _rows(text: str) -> tuple[list[_Row], str]:
    """Those that are not blank, and the delimiter: a comma, unless another splits most of the last rows."""
    if "\0" in text:
        raise UsageError("it is not a text file; save it as CSV")
    text = re.sub(r"[\xa0\u202f\u2009]", " ", re.sub(r"\r\n?", "\n", text)).replace("\ufeff", "").rstrip("\x1a")
    text = re.sub(r'(?im)^(#\s[^,;\t\n]*|"?sep=."?)$', "", text)  # remarks, and Excel's note of the delimiter
    last_lines = [line for line in re.sub(r'"[^"]*"', "", text).splitlines() if line.strip()][-5:]
    delimiter = next((mark for mark in "\t;|" if sum(mark in line for line in last_lines) * 2 > len(last_lines)), ",")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = [_Row(reader.line_num, [cell.strip().removeprefix("'") for cell in cells]) for cells in reader]
    return [row for row in rows if any(row.cells)], delimiter


def _table(rows: Sequence[_Row], delimiter: str, length_names: Collection[str]) -> _Table:
    start = _start_of_data(rows, length_names)
    header = rows[start - 1].cells if start else []
    data = [row for row in rows[start:] if row.cells != header]
    if not data:
        raise UsageError("it holds no lengths; put one in each row, and optionally a count of calls beside it")
    if not header and len(data) == 1 and len(data[0].cells) > 2:  # a list on one line
        data = [_Row(data[0].line, [cell]) for cell in data[0].cells if cell]
    return _Table(header, data, delimiter)


def _start_of_data(rows: Sequence[_Row], length_names: Collection[str]) -> int:
    """After the header that names the lengths, above which a title may hold a year. Or else at the first number."""
    start = None
    for position, (_, cells) in enumerate(rows):
        numbers = [_is_number(cell) for cell in cells if cell]
        if all(numbers) or (any(numbers) and start):
            break
        if not any(numbers) and any(_plain(cell) in length_names for cell in cells):
            start = position + 1
    return start or next((at for at, row in enumerate(rows) if any(map(_is_number, row.cells))), len(rows))


def _check_shape(table: _Table) -> None:
    width = len(table.header) or min(len(row.cells) for row in table.rows)
    for row in table.rows:
        extra = [cell for cell in row.cells[width:] if cell]
        if extra and (table.header or re.fullmatch(r"\d{3}", extra[-1])):
            raise UsageError(f"line {row.line} has an extra column, or a comma in a number; remove it, or name it")


def _columns(
    table: _Table, length_names: Collection[str], length_column: str | None, calls_column: str | None
) -> tuple[int, int | None]:
    """Which column holds the lengths, and which the calls."""
    numeric = table.whole_number_columns()
    if not table.header:
        if length_column or calls_column:
            raise UsageError(f"its columns have no names; {_ADD_A_HEADER}")
        return _unnamed_columns(table, numeric)
    has_no_counts = _plain(calls_column or "") == "none"
    counts = [] if has_no_counts else table.chosen(calls_column) if calls_column else table.named(_CALLS_NAMES)
    if length_column:
        lengths = table.chosen(length_column)
    else:
        lengths = [at for at in table.named(length_names) if at not in counts]
        lengths = lengths or [at for at in numeric if at not in counts]
    if len(lengths) != 1:
        candidates = " or ".join(map(table.title, lengths)) or "no column"
        raise UsageError(f"{candidates} could hold the lengths; name the one with --length-column")
    counts = [at for at in counts if at not in lengths]
    doubtful = counts if counts or has_no_counts else [at for at in numeric if at not in lengths]
    if len(doubtful) > 1 or doubtful != counts:
        raise UsageError(
            f"{' or '.join(map(table.title, doubtful))} could hold counts of calls; "
            "name the one with --calls-column, or pass --calls-column none for one call a row"
        )
    return lengths[0], counts[0] if counts else None


def _unnamed_columns(table: _Table, numeric: Sequence[int]) -> tuple[int, int | None]:
    if len(numeric) == 1:
        return numeric[0], None
    if len(numeric) != 2:
        raise UsageError(f"it has {len(numeric)} columns of numbers; {_ADD_A_HEADER}")
    lengths, counts = numeric
    joined = [f"{row.at(lengths)}{table.delimiter}{row.at(counts)}" for row in table.rows]
    firsts = [row.at(lengths) for row in table.rows]
    if all(re.fullmatch(r"[1-9]\d{0,2},(\d{3})?", each) for each in joined):
        raise UsageError(f"{joined[0]!r} could be one number, or a length and its calls; {_ADD_A_HEADER}")
    if len(joined) == 1:
        raise UsageError(f"{joined[0]!r} could be two lengths, or a length and its calls; {_ADD_A_HEADER}")
    if firsts in ([str(first + step) for step in range(len(firsts))] for first in (0, 1)):
        raise UsageError(f"{table.title(lengths)} could number the rows, or hold the lengths; {_ADD_A_HEADER}")
    return lengths, counts


def _without_total(table: _Table, lengths: int, counts: int | None) -> list[_Row]:
    """A last row is a total if it is called one and adds up. Any other row with such a name is in doubt."""
    *above, last = rows = table.rows
    filled = [column for column in (lengths, counts) if column is not None and _is_number(last.at(column))]
    is_called_total = any(_plain(cell) in _TOTAL_NAMES for cell in last.cells)
    if is_called_total and (lengths not in filled or any(_adds_up(table, above, last, at) for at in filled)):
        rows = above
    for row in rows:
        if label := next((cell for cell in row.cells if _plain(cell) in _SUMMARY_NAMES), None):
            raise UsageError(f"line {row.line} is called {label!r}, and could be a summary; remove or rename it")
    return rows


def _adds_up(table: _Table, rows: Sequence[_Row], total: _Row, column: int) -> bool:
    return sum(table.number(row, column) for row in rows if row.at(column)) == table.number(total, column)


def _whole(cell: str, has_decimal_commas: bool) -> int:
    """Takes 128, 128.0, 1.28E+02 and 1 024. Refuses 1.024, which is a fraction in one country and 1024 in the next."""
    digits = cell.removeprefix("+")
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}|0\d\d", digits) or (has_decimal_commas and digits.endswith(",000")):
        raise UsageError(f"{cell!r} is ambiguous; save the numbers with no thousands separator or decimals")
    if grouped := re.fullmatch(r"([1-9]\d{0,2}([ ',.])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,]0+)?", digits, re.ASCII):
        digits = grouped[1].replace(grouped[2], "")
    if re.fullmatch(r"\d{1,30}([.,]\d{1,30})?(e[-+]?\d\d?)?", digits, re.ASCII | re.IGNORECASE):
        value = Decimal(digits.replace(",", "."))
        if value == value.to_integral_value():
            return int(value)
    raise UsageError(f"{cell[:40]!r} is not a whole number, 0 or more; correct or remove that row")
