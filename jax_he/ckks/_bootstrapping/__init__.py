"""Bootstrapping: a ciphertext at the last level becomes one at the top, with the same slots.

1. SlotsToCoeffs moves the values m into the coefficients, as m * q0 / RATIO modulo q0.
2. ModRaise reads those residues as integers under a long chain of primes. That adds a multiple of
   q0 to each coefficient, which is small because the secret is sparse for this one step.
3. CoeffsToSlots moves the coefficients, over q0, back into the slots.
4. EvalMod takes off the whole numbers: sin(2 pi x) is nearly 2 pi m / RATIO.

With SlotsToCoeffs first, it runs on four primes and does not amplify EvalMod's noise, and real data
needs only half of EvalMod. The method is that of Bossuat et al. (ePrint 2020/1203 and 2022/024).

The steps work on bare words. Their scales are fixed, and are in recipe.py.
"""
