"""Reads one column of numbers, exactly, from a CSV file as spreadsheets save it.

Where a file can be read in two ways, this raises a ValueError that names the line.
"""

import contextlib
import csv
import decimal
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

BLANKS = {"", "#n/a", "n/a", "na", "nan", "none", "null"}
SUMMARY_WORDS = re.compile(r"(grand |sub-?)?(totals?|sum|average|mean)\W*", re.IGNORECASE)
SEPARATORS = ";\t,|"  # With one column, the first wins and leaves decimal commas whole.
MAX_EXPONENT = 40
MAX_TITLE_ROWS = 100


class Row(NamedTuple):
    line: int
    cell: str  # in the column that is read
    others: list[str]


def tidy(cells: list[str]) -> list[str]:
    return [" ".join(cell.split()) for cell in cells]


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(name.split())).casefold()


# ---- From lines to cells ----


def find_header(lines: list[str], column: str) -> tuple[str, list[str], int]:
    """The separator, names and last line of the first of the widest rows that name the column."""
    headers = []
    for separator in SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        with contextlib.suppress(csv.Error):  # `records` names the line, if the separator is right.
            for cells in itertools.islice(reader, MAX_TITLE_ROWS):
                if folded(column) in (names := list(map(folded, cells))):
                    headers.append((separator, names, reader.line_num))
    if not headers:
        raise ValueError(
            f"No column is named {column!r}. The file starts: {''.join(lines[:9])[:200]!r}. If "
            "that is garbled, save it as UTF-8 CSV, or name its encoding, as in --encoding utf-16."
        )
    return max(headers, key=lambda header: sum(map(bool, header[1])))


def records(lines: list[str], separator: str, start: int) -> Iterator[tuple[range, list[str]]]:
    """The cells of each row below line `start`, with the numbers of the lines that it takes."""
    # Spaces after a closing quote are harmless, but the strict reader would stop at them.
    padding = re.compile(f'(?<=") +(?=[{separator}\n]|$)')
    unpadded = (padding.sub("", line) for line in lines[start:])
    reader = csv.reader(unpadded, delimiter=separator, skipinitialspace=True, strict=True)
    first = start + 1
    try:
        for cells in reader:
            yield range(first, start + reader.line_num + 1), tidy(cells)
            first = start + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"Line {first} has a quote that does not close at the end of its cell ({error}). "
            "Close it, and write a quote inside the cell twice."
        ) from None


def is_number(cell: str) -> bool:
    return any(as_number(cell, mark) is not None for mark in ".,")


def read_rows(lines: list[str], column: str) -> list[Row]:
    """The rows that have something in the column."""
    separator, names, start = find_header(lines, column)
    if names.count(folded(column)) > 1:
        raise ValueError(f"Several columns are named {column!r}. Rename one.")
    position, width = names.index(folded(column)), len(names)
    named = max(index for index, name in enumerate(names) if name) + 1
    table = [(span, cells) for span, cells in records(lines, separator, start) if any(cells)]
    same_length = len({len(cells) for _, cells in table}) == 1

    def is_a_row(line: int) -> bool:
        cells = lines[line - 1].replace('"', "").split(separator)
        return len(cells) >= named and is_number(cells[position].strip())

    rows = []
    for span, cells in table:
        # Two stray quotes make one cell of all the lines between them.
        if len(span) > 1 and sum(map(is_a_row, span)) > 1:
            raise ValueError(
                f"Line {span[0]} opens a quote that takes in the rows down to line {span[-1]}. "
                "Close it, and write a quote inside the cell twice."
            )
        # Some programs end every row with a separator. But so does 1,250 before an empty cell.
        could_be_split = separator == "," and re.search(r"\d,\d", ",".join(cells[: position + 2]))
        only_padded = same_length and not could_be_split and not any(cells[width:])
        if (len(cells) > width and not only_padded) or any(map(is_number, cells[named:])):
            raise ValueError(
                f"Line {span[0]} has more cells than the header has names. Quote the cell that "
                f"{separator!r} splits, or remove the extra one."
            )
        if len(cells) == 1 < named and re.search(f"[{SEPARATORS}]", cells[0]):
            parts = tidy(re.split(f"[{SEPARATORS}]", cells[0]))
            if len(parts) >= named and any(map(is_number, parts)):
                raise ValueError(
                    f"Line {span[0]} is not separated by {separator!r} as the header is."
                )
        cells += [""] * (width - len(cells))
        if (cell := cells.pop(position)).casefold() not in BLANKS:
            rows.append(Row(span[0], cell, cells[: width - 1]))
    return rows


# ---- From cells to numbers ----


def currency(cell: str) -> str:
    return "".join(sign for sign in cell if unicodedata.category(sign) == "Sc")


def as_number(cell: str, point: str) -> Decimal | None:
    """Whichever of the point and the comma is not the decimal mark may group thousands."""
    text = cell.replace("\N{MINUS SIGN}", "-")
    if len(sign := currency(text)) == 1:
        text = re.sub(rf"^([-+(]?){re.escape(sign)} ?| ?{re.escape(sign)}(?=\)?$)", r"\1", text)
    text = re.sub(r"^\((.*)\)$", r"-\1", text)  # Accountants write -5 as (5).
    group = "[ '\N{RIGHT SINGLE QUOTATION MARK}" + ",."[point == ","] + "]"
    whole, fraction = rf"[1-9]\d{{0,2}}({group}\d{{3}})+|\d+", re.escape(point) + r"\d+"
    if not re.fullmatch(rf"[-+]?(({whole})({fraction})?|{fraction})([eE][-+]?\d{{1,3}})?", text):
        return None
    return Decimal(re.sub(group, "", text).replace(point, "."))


def read_numbers(rows: list[Row], point: str | None) -> list[Decimal]:
    """Takes the decimal mark under which most cells are numbers."""
    readings = [[as_number(row.cell, mark) for row in rows] for mark in point or ".,"]
    best = min(readings, key=lambda reading: reading.count(None))
    complete = [reading for reading in readings if None not in reading]
    numbers, unit = [], ""
    for (line, cell, _), number, *others in zip(rows, best, *complete, strict=True):
        if number is None:
            raise ValueError(
                f"Line {line} has {cell!r}, which is no number like the others. Correct it, or "
                "empty it to leave it out." + " Or give the file's --encoding." * ("\ufffd" in cell)
            )
        if abs(number.adjusted()) > MAX_EXPONENT:
            raise ValueError(f"Line {line} has {cell!r}, beyond 1e±{MAX_EXPONENT}. Rescale it.")
        if len(set(others)) > 1:
            raise ValueError(
                f"Line {line} has {cell!r}, which could be {others[0]} or {others[1]}. Give the "
                "decimal mark, as --decimal . or --decimal ,"
            )
        unit = unit or currency(cell)
        if currency(cell) not in ("", unit):
            raise ValueError(
                f"Line {line} has {cell!r}, but earlier amounts are in {unit}. Convert them all to "
                "one currency."
            )
        numbers.append(number)
    return numbers


# ---- Rows of totals ----


def form(cell: str) -> str:
    """What is left of a label without its serial number or letter: the same for most data rows."""
    return re.sub(r"[-+]?\d[\d.,]*|\b[A-Za-z]\b", "#", cell)


def significand(number: Decimal) -> int:
    """3075 for 30.75, and 3 for 300. The larger it is, the less likely is a match by chance."""
    return int("".join(map(str, number.as_tuple().digits)).rstrip("0")[:18] or 0)


class Totals:
    """Finds rows that add up the rows before them.

    Among small numbers that also happens by chance, as in 1, 2, 3, 4. So each method asks for
    something more, which a total has and chance seldom gives.
    """

    def __init__(self, rows: Sequence[Row], numbers: Sequence[Decimal]) -> None:
        self.rows, self.numbers, self.last = rows, numbers, len(rows) - 1
        self.sums = list(itertools.accumulate(numbers, initial=Decimal(0)))
        self.nonzero = list(itertools.accumulate(map(bool, numbers), initial=0))
        self.last_place = Decimal(10) ** min(int(number.as_tuple().exponent) for number in numbers)

    def adds_up(self, start: int, index: int) -> bool:
        """Whether a row is the sum of two or more from `start` on, but for their rounding."""
        total, terms = self.numbers[index], self.nonzero[index] - self.nonzero[start]
        error = abs(self.sums[index] - self.sums[start] - total)
        if terms < 2 or 1000 * error >= abs(total):
            return False
        return error**2 <= terms * self.last_place**2 or 10**12 * error <= abs(total)

    def stands_out(self, start: int, index: int) -> bool:
        """Whether a row has a label, or lacks one, unlike all the rows from `start` on."""
        return any(
            all(form(row.others[column]) != form(cell) for row in self.rows[start:index])
            for column, cell in enumerate(self.rows[index].others)
        )

    def of_all_before(self) -> Iterator[int]:
        """A grand total, or the first subtotal."""
        largest, *rest = sorted(map(abs, self.numbers), reverse=True)
        gaps = Counter(i for row in self.rows for i, cell in enumerate(row.others) if not cell)
        for index, (row, number) in enumerate(zip(self.rows, self.numbers, strict=True)):
            if not self.adds_up(0, index):
                continue
            is_last, is_long = index == self.last, significand(number) >= 50 * index
            is_largest = abs(number) == largest > rest[0]
            has_the_only_gap = any(gaps[i] == 1 for i, cell in enumerate(row.others) if not cell)
            is_carried_on = abs(self.numbers[-1]) == largest and self.adds_up(index, self.last)
            is_unlikely = is_long or is_largest or has_the_only_gap or is_carried_on
            if self.stands_out(0, index):
                if is_last or is_unlikely:
                    yield index
            elif is_last and (is_long or (is_largest and index > 3)):  # A total with no label.
                yield index

    def of_every_group(self) -> Iterator[int]:
        """Subtotals that divide the whole column into groups, perhaps with a grand total below."""
        # Maps the sum above a row to that row, if subtotals close all that is above it.
        starts, start_of = {Decimal(0): 0}, {}
        for index, number in enumerate(self.numbers):
            if (start := starts.get(self.sums[index] - number, index)) < index:
                start_of[index] = start
                starts.setdefault(self.sums[index + 1], index + 1)
        has_grand_total = 2 * self.numbers[-1] == self.sums[self.last]
        index, groups = self.last - (has_grand_total and self.last - 1 in start_of), []
        while index in start_of:
            groups.append((start_of[index], index))
            index = start_of[index] - 1
        is_more_than_pairs = has_grand_total or any(self.adds_up(*group) for group in groups)
        if is_more_than_pairs and all(self.stands_out(*group) for group in groups):
            yield from (index for _, index in groups if self.numbers[index])

    def of_a_named_group(self) -> Iterator[int]:
        """Such as "East Total" below the rows of "East"."""
        for column in range(len(self.rows[0].others)):
            start = 0
            for index, row in enumerate(self.rows):
                name, label = self.rows[start].others[column], row.others[column]
                if label and label != name:
                    extends = name and name in label and form(name) != form(label)
                    if extends and self.adds_up(start, index):
                        yield index
                    start = index

    def __iter__(self) -> Iterator[Row]:
        found = self.of_all_before(), self.of_every_group(), self.of_a_named_group()
        return (self.rows[index] for index in itertools.chain(*found))


def refuse_totals(rows: list[Row], numbers: list[Decimal]) -> None:
    remedy = "Remove rows of totals, or if the file has none, pass --no-totals."
    with decimal.localcontext(prec=10 * MAX_EXPONENT):
        # Pivot tables put a total above its rows.
        found = [*Totals(rows, numbers), *Totals(rows[::-1], numbers[::-1])]
    if found:
        line, cell, _ = min(found)
        raise ValueError(f"Line {line} has {cell!r}, the sum of the rows next to it. {remedy}")
    # The numbers cannot show an average, or a total that is out of date.
    for line, _, others in rows:
        if SUMMARY_WORDS.fullmatch(label := next(filter(None, others), "")):
            raise ValueError(f"Line {line} starts with {label!r}. {remedy}")


def read_column(
    path: Path,
    column: str,
    point: str | None = None,
    *,
    encoding: str = "utf-8-sig",
    no_totals: bool = False,
) -> list[Decimal]:
    """The column's numbers, without its empty cells.

    Args:
      path: the file.
      column: its name in the header.
      point: the decimal mark, if the numbers do not show it.
      encoding: the file's. A byte that it lacks matters only in the column or its name.
      no_totals: promises that no row is a total, whatever it looks like.
    """
    with path.open(encoding=encoding, errors="replace") as file:
        rows = read_rows(list(file), column)
    if not rows:
        raise ValueError(f"The column {column!r} has no values.")
    numbers = read_numbers(rows, point)
    if not no_totals:
        refuse_totals(rows, numbers)
    return numbers
