"""Reads one column of numbers, exactly, from a CSV file as spreadsheets save it."""

import codecs
import csv
import io
import re
from decimal import Decimal
from pathlib import Path

BLANKS = {"", "-", "#n/a", "n/a", "na", "nan", "none", "null"}
TOTALS = re.compile(r"(grand |sub-?)?(totals?|sum|average|mean)\W*", re.IGNORECASE)
CURRENCY = re.compile(r"^([-+]?)[$€£¥]\s*|\s*[$€£¥]$")
MAX_EXPONENT = 40


def read_text(path: Path) -> str:
    data = path.read_bytes()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ValueError(f"{path} is a workbook or an archive. Save or unpack it as CSV.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    if b"\0" in data:
        raise ValueError(f"{path} is not text in a known encoding. Save it as UTF-8 CSV.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def read_cells(text: str, column: str) -> dict[int, str]:
    """The column's cell on each line. The header is the first of the widest rows that name it."""
    tables, name = [], " ".join(column.split()).casefold()
    for separator in ";\t,|":  # With one column, the first wins and leaves decimal commas whole.
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        )
        rows = [(reader.line_num, [" ".join(cell.split()) for cell in row]) for row in reader]
        for start, (_, header) in enumerate(rows[:100]):
            if name in (names := [cell.casefold() for cell in header]):
                tables.append((sum(map(bool, names)), names, rows[start + 1 :]))
    if not tables:
        raise ValueError(f"No column is named {column!r}. The file starts: {text[:200]!r}")
    _, names, rows = max(tables, key=lambda table: table[0])
    if names.count(name) > 1:
        raise ValueError(f"Several columns are named {column!r}. Rename one.")
    cells, position = {}, names.index(name)
    for line, row in rows:
        if any(row[len(names) :]):
            raise ValueError(f"Line {line} has more cells than the header. Quote the split one.")
        if position < len(row) and row[position].casefold() not in BLANKS:
            if TOTALS.fullmatch(label := next(filter(None, row))):
                raise ValueError(f"Line {line} starts with {label!r}. Remove rows of totals.")
            cells[line] = row[position]
    return cells


def as_number(cell: str, point: str) -> Decimal | None:
    """Whichever of the point and the comma is not the decimal mark may group thousands."""
    text = CURRENCY.sub(r"\1", cell.replace("\N{MINUS SIGN}", "-"))
    group = "[ '\N{RIGHT SINGLE QUOTATION MARK}" + ",."[point == ","] + "]"
    whole, fraction = rf"[1-9]\d{{0,2}}({group}\d{{3}})+|\d+", re.escape(point) + r"\d+"
    if not re.fullmatch(rf"[-+]?(({whole})({fraction})?|{fraction})([eE][-+]?\d{{1,3}})?", text):
        return None
    return Decimal(re.sub(group, "", text).replace(point, "."))


def read_column(path: Path, column: str, point: str | None = None) -> list[Decimal]:
    """Leaves out empty cells. `point` is the decimal mark, if the numbers do not show it."""
    cells = read_cells(read_text(path), column)
    if not cells:
        raise ValueError(f"The column {column!r} has no values.")
    readings = {mark: [as_number(c, mark) for c in cells.values()] for mark in point or ".,"}
    numbers = min(readings.values(), key=lambda reading: reading.count(None))
    complete = [reading for reading in readings.values() if None not in reading]
    for (line, cell), number, *others in zip(cells.items(), numbers, *complete, strict=True):
        if number is None:
            raise ValueError(f"Line {line} has {cell!r}, which is no number like the others.")
        if abs(number.adjusted()) > MAX_EXPONENT:
            raise ValueError(f"Line {line} has {cell!r}, beyond 1e±{MAX_EXPONENT}. Rescale it.")
        if len(set(others)) > 1:
            raise ValueError(
                f"Line {line} has {cell!r}, which could be {others[0]} or {others[1]}. Give the "
                "decimal mark, as --decimal . or --decimal ,"
            )
    return [number for number in numbers if number is not None]
