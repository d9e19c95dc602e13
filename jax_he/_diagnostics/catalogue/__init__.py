"""Every operation with operands to try it on, for the self-test and for the tests.

Each family is a function from sizes to cases by name. A new operation needs a case in its family
here, and its definition on Python integers in tests/support/cases/definitions.py.
"""
