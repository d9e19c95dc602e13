"""The statistics example, and its reading of files as people save them."""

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
    "Unicode text": GERMAN.replace(";", "\t").encode("utf-16"),
    "title": f"sep=;\nPrice;\nExported today, by us;\n;\n{GERMAN}".encode(),
    "empty rows": CLEAN.replace("\n", "\n,\n\n").encode(),
    "one column of decimal commas": b"Price \n1234,5\n-20,25\n7\n",
    "currency": 'price\n"$1,234.50"\n-$20.25\nN/A\n7 €\n'.encode(),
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
    "Line 3 starts with 'Total:'": b"a,price\nx,1\nTotal:,1\n",
    "Line 2 has '1e999', beyond": b"price\n1e999\n",
    "No column is named 'price'.*cost": b"item,cost\n",
    "Several columns": b"price,price\n1,2\n",
    "has no values": b"price\n",
    "workbook": b"PK\x03\x04",
}


@pytest.mark.parametrize("message", REFUSED)
def test_doubtful_files_are_refused_with_the_cause(message, tmp_path):
    (path := tmp_path / "sales.csv").write_bytes(REFUSED[message])
    with pytest.raises(ValueError, match=message):
        read_column(path, "price")


def test_a_given_decimal_mark_settles_a_doubt(tmp_path):
    (path := tmp_path / "sales.csv").write_bytes(b"a;price\nx;1,234\n")
    assert [read_column(path, "price", mark) for mark in ".,"] == [[1234], [Decimal("1.234")]]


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
