"""Values that are linear in registers. They cost nothing until a step needs them in one."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy

from jax_he._compile.sites import Site

NO_ANCHOR = -1
ANCHOR_BITS = 32


@dataclasses.dataclass(frozen=True, eq=False)
class Affine:
    """The sum of `matrix @ register` over its terms, plus a bias. Arrays are flattened.

    Attributes:
      anchors: for each element, one that it is made from, as `register << ANCHOR_BITS | element`.
        A layout that keeps the two near each other gives a convolution few diagonals.
      site: of the last matrix product or sum that went into it, for `print(program)`.
    """

    terms: dict[int, Any]
    bias: np.ndarray
    anchors: np.ndarray
    site: Site | None = None

    @classmethod
    def constant(cls, values: Any) -> Self:
        bias = np.asarray(values).astype(float).ravel()
        return cls({}, bias, np.full(len(bias), NO_ANCHOR))

    @classmethod
    def of_register(cls, register: int, size: int) -> Self:
        anchors = (register << ANCHOR_BITS) + np.arange(size)
        return cls({register: scipy.sparse.eye_array(size, format="csr")}, np.zeros(size), anchors)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        widths = {key: matrix.shape[1] for x in parts for key, matrix in x.terms.items()}
        terms = {
            key: scipy.sparse.vstack(
                [
                    x.terms[key] if key in x.terms else scipy.sparse.csr_array((x.size, n))
                    for x in parts
                ],
                format="csr",
            )
            for key, n in widths.items()
        }
        bias = np.concatenate([x.bias for x in parts])
        site = next((x.site for x in parts if x.site), None)
        return cls(terms, bias, np.concatenate([x.anchors for x in parts]), site)

    @property
    def size(self) -> int:
        return len(self.bias)

    def taken(self, indices: np.ndarray) -> Self:
        if len(indices) == self.size and (indices == np.arange(self.size)).all():
            return self
        terms = {key: rows for key, matrix in self.terms.items() if (rows := matrix[indices]).nnz}
        return type(self)(terms, self.bias[indices], self.anchors[indices], self.site)

    def scaled(self, factors: Any, offsets: Any = 0) -> Self:
        """`factors * self + offsets`, element by element."""
        factors = np.broadcast_to(factors, self.size).astype(float)
        diagonal = scipy.sparse.diags_array(factors, format="csr")
        terms = {key: diagonal @ matrix for key, matrix in self.terms.items() if factors.any()}
        return type(self)(terms, factors * self.bias + offsets, self.anchors, self.site)

    def __add__(self, other: Self) -> Self:
        terms = self.terms | other.terms
        terms |= {
            key: self.terms[key] + other.terms[key] for key in self.terms.keys() & other.terms
        }
        anchors = np.where(self.anchors == NO_ANCHOR, other.anchors, self.anchors)
        return type(self)(terms, self.bias + other.bias, anchors, self.site or other.site)

    def __sub__(self, other: Self) -> Self:
        return self + other.scaled(-1)

    def mapped(
        self, size: int, rows: np.ndarray, columns: np.ndarray, weights: Any, site: Site
    ) -> Self:
        """Times the matrix with these entries. The first entry of a row gives it its anchor."""
        weights = np.broadcast_to(weights, rows.shape).astype(float)
        matrix = scipy.sparse.csr_array((weights, (rows, columns)), shape=(size, self.size))
        matrix.eliminate_zeros()
        anchors, anchored = np.full(size, NO_ANCHOR), self.anchors[columns] != NO_ANCHOR
        anchors[rows[anchored][::-1]] = self.anchors[columns[anchored][::-1]]
        terms = {key: matrix @ term for key, term in self.terms.items()}
        return type(self)(terms, matrix @ self.bias, anchors, site)

    def diagonal(self) -> tuple[int, np.ndarray] | None:
        """The register and the factors, if each element depends only on its own in one register."""
        if len(self.terms) != 1:
            return None
        ((register, matrix),) = self.terms.items()
        factors = matrix.diagonal()
        is_square = matrix.shape[1] == self.size
        is_diagonal = is_square and np.count_nonzero(factors) == np.count_nonzero(matrix.data)
        return (register, factors) if is_diagonal else None
