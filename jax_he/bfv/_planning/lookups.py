"""Bounds for `bfv.lookup`: its input must be within the domain, and its result is the table's."""

import numpy as np

from jax_he._errors import PlanError
from jax_he._tracing.intervals import Interval, describe
from jax_he._tracing.steps import Site
from jax_he.bfv._tables import Table


def _places(domain: range, values: Interval) -> Interval:
    """In the domain. Bounds from 2^53 are rounded outwards, so they are no exact places."""
    return (values - Interval.exactly(domain.start)).moved(lambda end: end / domain.step)


def _is_empty(values: Interval, domain: range) -> np.ndarray:
    return (values.magnitude == 0) & (0 not in domain)


def require_within(domain: range, values: Interval, site: Site) -> None:
    places = _places(domain, values)
    within = (places.low >= 0) & (places.high < len(domain))
    if domain.step > 1:  # Bounds cannot show that the values between two steps never occur.
        within &= (places.low == places.high) & (places.low % 1 == 0)
    if (outside := ~within & ~_is_empty(values, domain)).any():
        slot = int(outside.argmax())
        low, high = int(values.low[slot]), int(values.high[slot])
        remedy = "Widen the domain, or narrow the inputs"
        if low == high:
            remedy += ". Unused slots count too, and a number that is added reaches them"
        raise PlanError(
            f"The first operation to fail is lookup: slot {slot} of its input has the range "
            f"{describe(low, high)}, which is not within the domain, {domain}.\n"
            f"{site.quoted}\n{remedy}."
        )


def entries(table: Table, values: Interval) -> Interval:
    """For values that are within the domain, or 0."""
    listed, count = Interval.exactly(np.array(table.entries, object)), len(table.entries)
    places = _places(table.domain, values).moved(lambda end: end.clip(0, count - 1).astype(int))
    spans, slots = np.unique(places.low * count + places.high, return_inverse=True)
    parts = [listed[span // count : span % count + 1] for span in spans]
    low, high = np.array([(part.low.min(), part.high.max()) for part in parts])[slots].T
    return Interval(low, high).moved(lambda end: np.where(_is_empty(values, table.domain), 0, end))
