"""Batches of values, and the integers, seeds and polynomials that every scheme is made of."""
