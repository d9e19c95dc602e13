"""The statistics example, and its reading of files as people save them."""

import random
import runpy
import statistics
import subprocess
from decimal import Decimal

import pytest
from support import ROOT, python_command

read_column = runpy.run_path(ROOT / "examples/csv_column.py")["read_column"]

CLEAN = 'item,price\nCafé,1234.5\nTea,-20.25\n"Cake, big",7\nBun,\n'
GERMAN = "item;price\nCafé;1.234,5\nTea;-20,25\nCake, big;7\nBun;\n"
SAVED = {
    "clean": CLEAN.encode(),
    "semicolons and decimal commas": GERMAN.encode(),
    "byte-order mark": b"\xef\xbb\xbfprice\n1234.5\n-20.25\n7\n",
    "Windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "old Macintosh": CLEAN.replace("\n", "\r").encode(),
    "tabs": GERMAN.replace(";", "\t").encode(),
    "title": f"sep=;\nPrice;\nExported today, by us;\n;\n{GERMAN}".encode(),
    "empty rows": CLEAN.replace("\n", "\n,\n\n").encode(),
    "one column of decimal commas": b"Price \n1234,5\n-20,25\n7\n",
    "currency": b'price\n"$1,234.50"\n-$20.25\nN/A\n7\n',
    "accounts": 'price\n"₹ 1,234.50"\n(₹20.25)\n7 ₹\n'.encode(),
    "a separator after every row": b"item,price\na,1234.5,\nb,-20.25,\nc,7,\n",
    "padded quotes": b'item , price\n"a" , "1234.5" \n"b" , -20.25\nc , 7\n',
    "inches": b'item,price\n12" pipe,1234.5\n"14"" pipe",-20.25\nc,7\n',
    "notes of two lines": b'note,price\n"a, b\nc",1234.5\n"d\n\n5",-20.25\ne,7\n',
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_saved(name, tmp_path):
    (path := tmp_path / "sales.csv").write_bytes(SAVED[name])
    assert read_column(path, "price") == [1234.5, -20.25, 7]


REFUSED = {
    "Line 2 has '1,234', which could be 1234 or 1.234": b"a;price\nx;1,234\n",
    "Line 3 has more cells": b"a,price\nx,1\ny,2,5\n",
    "Line 3 has 'soon'": b"price\n1\nsoon\n",
    "Line 4 has '3,5'": b"a;price\nx;1.5\nx;2.5\nx;3,5\n",
    "Line 3 has '-'": b"price\n1\n-\n",
    "Line 2 has a quote that does not close": b'price,size\n1,"12 inch\n2,x\n3,y\n',
    "Line 3 has a quote that does not close": b'price,size\n5,x\n1,"12 inch\n2,x\n4,"14 inch\n',
    "Line 4 has a quote that does not close": b'price,size\n5,x\n7,x\n1,"12\n' + b"2,x\n" * 40_000,
    "Line 2 opens a quote.*down to line 4": b'price,size\n1,"12 inch\n2,x\n4,14"\n',
    "Line 4 has more cells": b"name,price,note\nAl,7,\nCy,9,x\nBob,1,250,\n",
    "Line 2 has more cells": b"name,price,note\nBob,1,250,\nAl,2,500,\n",
    "Line 5 has more cells": b"name,price,\nAl,7,\nCy,9,\nDi,4,\nBob,1,250\n",
    "Line 3 is not separated by ','": b"name,price\nAl,7\nBob;250\n",
    "Line 4 has '€2', but earlier amounts are in \\$": "price\n5\n$1\n€2\n¥300\n".encode(),
    "Line 2 has '7 \ufffd'.*--encoding": "price\n7 €\n".encode("cp1252"),
    "Line 4 starts with 'Average'": b"a,price\nx,1\ny,5\nAverage,3\n",
    "Line 2 has '1e999', beyond": b"price\n1e999\n",
    "No column is named 'price'.*cost": b"item,cost\n",
    "Several columns": b"price,price\n1,2\n",
    "has no values": b"price\n",
    "save it as UTF-8 CSV": b"PK\x03\x04",
    "--encoding utf-16": CLEAN.encode("utf-16"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_doubtful_files_are_refused_with_the_cause(message, tmp_path):
    (path := tmp_path / "sales.csv").write_bytes(REFUSED[message])
    with pytest.raises(ValueError, match=message):
        read_column(path, "price")


def table(rows, folder):
    """A file whose last column is the price, from rows that are separated by slashes."""
    lines = rows.split("/")
    header = [f"column {i}" for i in range(lines[0].count(","))] + ["price"]
    (path := folder / "sales.csv").write_text("\n".join([",".join(header), *lines]), "utf-8")
    return path


TOTALS = {
    "Tee,10/Kaffee,20/Summe,30": 4,
    "茶,10/米,-25/酒,7/合計,-8": 5,
    "Tee,10/Kaffee,20/,30": 4,
    "Yhteensä,35/Tee,10/Kahvi,20/Maito,5": 2,
    "10.5/20.25/30.75": 4,
    "Tea,10.33/Milk,10.33/Rice,10.33/Totale,31.00": 5,
    "Tea,0.1/Milk,0.2/Razem,0.30000000000000004": 4,
    "East,1/East,2/East Total,3/West,5/West,7": 4,
    "North,9/East,1/East,2/Total East,3/West,5": 5,
    "Ann,1/Bob,2/Ost,3/Cy,5/Di,7/West,12": 4,
    "Ann,4/Ost,4/Cy,5/Di,-7/West,-2/Gesamt,2": 3,
    "Ann,4/Ost,4/Cy,5/West,5/Gesamt,9": 3,
    "Ost,3/Ann,1/Bob,2/West,12/Cy,5/Di,7": 2,
    "Tee,100/Kaffee,200/Zwischensumme,300/Milch,50": 4,
    "Tee,10/Kaffee,20/Netto,30/Steuer,6/Brutto,36": 4,
    "Tee,12.34/Kaffee,-2.11/Übertrag,10.23/Milch,50": 4,
    "Ann,Tea,1/Bob,Rice,2/Somme,,3/Cy,Milk,9": 4,
}


@pytest.mark.parametrize("rows", TOTALS)
def test_a_total_is_known_by_its_number(rows, tmp_path):
    path = table(rows, tmp_path)
    with pytest.raises(ValueError, match=f"Line {TOTALS[rows]} .*the sum of.*--no-totals"):
        read_column(path, "price")
    assert len(read_column(path, "price", no_totals=True)) == rows.count("/") + 1


@pytest.mark.parametrize(
    "rows",
    [
        "1/2/3",
        "Ann,10/Bob,20/Cy,30/Di,40",
        "item 1,1/item 2,2/item 3,3",
        "2024-01-01,5/2024-01-02,5/2024-01-03,10",
        "Ann,5/Bob,5/Cy,5/Di,5",
        "Ann,0/Bob,0/Cy,0",
        "Ann,7",
        "East Total,4/West,9/Summe,2",
    ],
)
def test_a_sum_by_chance_is_no_total(rows, tmp_path):
    prices = [int(row.split(",")[-1]) for row in rows.split("/")]
    assert read_column(table(rows, tmp_path), "price") == prices


@pytest.mark.parametrize(("low", "high"), [(0, 1), (1, 5), (-9, 9), (-999, 999), (1, 9999)])
def test_random_data_is_seldom_taken_for_totals(low, high, tmp_path):
    draw, refused = random.Random(0), 0
    for _ in range(100):
        names = ["".join(draw.choices("abcdefgh", k=6)) for _ in range(40)]
        rows = "/".join(f"{name},{draw.randint(low, high)}" for name in names)
        try:
            read_column(table(rows, tmp_path), "price")
        except ValueError:
            refused += 1
    # One-digit numbers of both signs match a sum by chance most often.
    assert refused <= (5 if low == -9 else 2)


def test_a_given_encoding_is_used(tmp_path):
    for encoding in ("utf-16", "cp1252"):
        (path := tmp_path / "sales.csv").write_text("Größe\n7 €\n", encoding)
        assert read_column(path, "größe", encoding=encoding) == [7]


def test_a_given_decimal_mark_settles_a_doubt(tmp_path):
    (path := tmp_path / "sales.csv").write_bytes(b"a;price\nx;1,234\n")
    assert [read_column(path, "price", mark) for mark in ".,"] == [[1234], [Decimal("1.234")]]


@pytest.mark.slow
def test_client_and_server_exchange_only_files(tmp_path):
    def run(folder, *arguments):
        command = python_command(ROOT / "examples/column_statistics.py", *arguments)
        return subprocess.run(**command, cwd=folder, capture_output=True)

    client, server = tmp_path / "client", tmp_path / "server"
    client.mkdir(), server.mkdir()
    # More rows than slots, and squares far beyond any plain modulus.
    prices = [Decimal(i**3 % 1_000_003 * 10_007 - 3 * 10**9) / 100 for i in range(9000)]
    (client / "sales.csv").write_text("price\n" + "\n".join(map(str, prices)))
    assert not run(client, "encrypt", "sales.csv", "price").returncode
    (client / "query.safetensors").rename(server / "query.safetensors")
    assert not run(server, "evaluate").returncode
    (server / "reply.safetensors").rename(client / "reply.safetensors")
    found = [Decimal(line.split()[1]) for line in run(client, "decrypt").stdout.splitlines()]
    wanted = [len(prices), statistics.mean(prices), statistics.variance(prices)]
    assert found == [Decimal(f"{number:.15g}") for number in wanted]
    assert "earlier query" in run(client, "encrypt", "sales.csv", "price").stderr
