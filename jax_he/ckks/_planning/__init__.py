"""Planning runs a function on stand-ins that carry the scheme's noise.

inputs.py describes the arguments and picks their values, noisy.py has the stand-ins, trial.py
measures the function under one parameter set, and search.py finds the smallest that will do.
"""
