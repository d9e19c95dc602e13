"""Federated averaging, as four processes."""

import re

import pytest
from support import need, run_python

from .test_examples import EXAMPLES, call, load


@pytest.mark.slow
def test_it_reaches_the_accuracy_of_training_in_the_clear():
    need("sklearn")
    output = run_python(EXAMPLES / "federated.py", "--rounds", 30)
    encrypted, clear, alone = map(float, re.findall(r"([\d.]+)% of", output))
    assert abs(encrypted - clear) < 0.5 and encrypted > 90 > 2 * alone
    assert "(0, 1), (0, 2), (1, 2) in turn" in output
    assert "the same for 3 of 3 parties" in output
    assert "128-bit security" in output


@pytest.mark.parametrize("arguments", [["--rounds", 0], ["--party", 1], ["--party", 3]], ids=str)
def test_wrong_arguments_are_explained(arguments, capsys):
    with pytest.raises(SystemExit):
        call(load(EXAMPLES / "federated.py"), *arguments)
    assert re.search(r"error: .*--(rounds|folder|party)", capsys.readouterr().err)
