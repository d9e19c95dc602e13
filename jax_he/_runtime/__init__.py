"""How an operation runs: the mechanism, the back ends, words, and all use of unstable JAX API."""
