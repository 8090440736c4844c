"""An affine map whose matrix is sparse but for its last few columns, as a mixed model's design is."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

# A graph visits the sparse entries in this many interleaved runs, so that a sum does not wait on its own last term.
RUNS, RUN_LENGTH = 8, 256


@dataclass(frozen=True, eq=False)
class Affine:
    """x → offset + scattered · (the first entries of x) + dense · (the last ones)."""

    offset: np.ndarray
    dense: np.ndarray
    scattered: sparse.csr_array

    @classmethod
    def of(cls, matrix: Any, offset: np.ndarray | float = 0.0) -> Self:
        """From a matrix that is all dense, or all sparse."""
        offset = offset + np.zeros(matrix.shape[0])
        if sparse.issparse(matrix):
            return cls(offset, np.empty((len(offset), 0)), sparse.csr_array(matrix))
        return cls(offset, matrix, sparse.csr_array((len(offset), 0)))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """At each row of ``x``."""
        result = x[:, x.shape[1] - self.dense.shape[1] :] @ self.dense.T
        result += self.offset
        if self.scattered.nnz:
            result += (self.scattered @ x[:, : self.scattered.shape[1]].T).T
        return result

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.offset[rows], self.dense[rows], self.scattered[rows])

    def matrix(self) -> sparse.csr_array:
        return sparse.hstack([self.scattered, sparse.csr_array(self.dense)], format="csr")

    def array(self, columns: int) -> np.ndarray:
        """The matrix as a dense one, for an x of this length."""
        if self.dense.shape[1] == columns and not self.scattered.nnz:
            return self.dense
        found = np.pad(self.dense, ((0, 0), (columns - self.dense.shape[1], 0)))
        found[:, : self.scattered.shape[1]] += self.scattered.toarray()
        return found

    def packed(self) -> np.ndarray:
        """As the one array that ``graphs.ops.affine`` reads, since a graph compiles more slowly for every input.

        It has the counts of rows, dense columns and sparse entries; the offset; each dense column; and the sparse
        entries' rows, then their columns, then their values.
        """
        entries = self.scattered.tocoo()
        order = np.arange(entries.nnz)
        whole = len(order) - len(order) % (RUNS * RUN_LENGTH)
        order[:whole] = order[:whole].reshape(-1, RUNS, RUN_LENGTH).mT.ravel()
        scattered = entries.row[order], entries.col[order], entries.data[order]
        return np.concatenate([[*self.dense.shape, len(order)], self.offset, *self.dense.T, *scattered], dtype=float)
