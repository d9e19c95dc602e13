"""Statistical tests of what the samplers draw."""

import numpy as np
from scipy import stats

import jax_he as he

# Seeds are fixed, so these tests give the same verdict on every run.
SIGNIFICANCE = 1e-4
DEGREE = 4096


def assert_follows(samples, probabilities):
    counts = np.bincount(samples.ravel().astype(int), minlength=len(probabilities))
    assert stats.chisquare(counts, samples.size * np.array(probabilities)).pvalue > SIGNIFICANCE
    neighbours = samples.ravel().astype(float)
    assert stats.pearsonr(neighbours[1:], neighbours[:-1]).pvalue > SIGNIFICANCE


def assert_ternary(samples):
    assert_follows(samples + 1, [1 / 3] * 3)


def assert_error(samples):
    assert abs(samples).max() <= 21
    law = stats.binom(42, 0.5, loc=-21)
    assert_follows(np.clip(samples, -8, 8) + 8, np.diff([0, *law.cdf(np.arange(-8, 8)), 1]))


def assert_uniform(residues, primes):
    for row, q in enumerate(primes):
        values = residues[..., row, :]
        assert_follows(values * 32 // q, [1 / 32] * 32)
        assert_follows(values % 32, [1 / 32] * 32)
    first, second = (residues[..., row, :].ravel().astype(float) for row in (0, 1))
    assert stats.pearsonr(first, second).pvalue > SIGNIFICANCE


def polys(primes, words, ntt_form=True):
    residues = np.array(words).view(np.uint64)[..., 0]
    return he.Poly(he.Ring(DEGREE, primes), residues, ntt_form=ntt_form)


def small(poly):
    """Recombining shows that every row holds the same small polynomial."""
    return (he.intt(poly) if poly.ntt_form else poly).to_integers(signed=True).astype(int)
