"""`python -m jax_he doctor` and `python -m jax_he selftest`."""

import argparse
import sys
from collections.abc import Sequence

import jax_he
from jax_he._diagnostics import doctor, selftest

# On a GPU, a polynomial that one block holds, and one that takes several.
_DEGREES = [4096, 32768]
# The widest primes of each kind of arithmetic, whose lazy sums come closest to overflowing.
_BITS = [30, 50, 60, 62]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m jax_he")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="show what is installed, and what to do about any problem")
    test = commands.add_parser("selftest", help="compare the native kernels with the reference")
    listed = "(default: %(default)s)"
    test.add_argument("--degrees", type=int, nargs="+", default=_DEGREES, help=f"sizes N {listed}")
    test.add_argument("--bits", type=int, nargs="+", default=_BITS, help=f"prime widths {listed}")
    options = parser.parse_args(arguments)

    if options.command == "doctor":
        return doctor.run(jax_he.__version__)
    try:
        return selftest.run(options.degrees, options.bits)
    except (jax_he.Error, RuntimeError) as error:  # The latter is a JAX that does not start.
        print(f"The self-test cannot run. {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
