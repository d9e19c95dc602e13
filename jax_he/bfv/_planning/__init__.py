"""Planning: what a function does to values and noise, found without keys or ciphertexts.

tracing.py records the function as a jaxpr of small steps. `_tracing.interpreter` walks that jaxpr,
and estimates.py takes each step on bounds: intervals for the values, noise.py for the noise.
analysis.py does all that for one parameter set, verdict.py explains a failure, and search.py finds
the smallest set.
"""
