"""Algorithms on the ciphertexts of any scheme: sums, matrices and polynomials."""
