"""Values that are linear in registers. They cost nothing until a step needs them in one."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy

from jax_he._compile.sites import Site

NO_ANCHOR = -1
ANCHOR_BITS = 32
# A sum that is so much smaller than its terms is a zero that float64 did not quite give.
_CANCELLED = 2.0**-40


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
        terms = {key: matrix.copy() for key, matrix in self.terms.items() if factors.any()}
        for matrix in terms.values():
            matrix.data *= np.repeat(factors, np.diff(matrix.indptr))
            matrix.eliminate_zeros()
        return type(self)(terms, factors * self.bias + offsets, self.anchors, self.site)

    def __add__(self, other: Self) -> Self:
        terms = self.terms | other.terms
        for key in self.terms.keys() & other.terms:
            total = self.terms[key] + other.terms[key]
            terms[key] = total.multiply(abs(total) > _CANCELLED * abs(self.terms[key])).tocsr()
        terms = {key: matrix for key, matrix in terms.items() if matrix.nnz}
        # The side with more weights has more to lose from a poor layout.
        first, second = sorted([self, other], key=lambda x: -sum(y.nnz for y in x.terms.values()))
        anchors = np.where(first.anchors == NO_ANCHOR, second.anchors, first.anchors)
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

    def order(self) -> np.ndarray | None:
        """Indices that make it diagonal, if it has each element of one register once."""
        matrix, *others = self.terms.values()
        if others or matrix.shape[1] != self.size or (np.diff(matrix.indptr) != 1).any():
            return None
        order = np.argsort(matrix.indices)
        return order if (matrix.indices[order] == np.arange(self.size)).all() else None

    def diagonal(self) -> tuple[int, np.ndarray] | None:
        """The register and the factors, if each element depends only on its own in one register."""
        if len(self.terms) != 1:
            return None
        ((register, matrix),) = self.terms.items()
        factors = matrix.diagonal()
        is_square = matrix.shape[1] == self.size
        is_diagonal = is_square and np.count_nonzero(factors) == np.count_nonzero(matrix.data)
        return (register, factors) if is_diagonal else None
