"""A matrix product for worker threads.

BLAS would start threads of its own in each worker, and they would spin against the other workers.
It would also round a shape's numbers differently from one batch to the next, which a search magnifies.
"""

import numpy as np

from eigencontour_d2.parallel import kernel


@kernel
def serial_product(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`matrix @ columns` in float32. It is quick if there are many columns."""
    terms, count = columns.shape
    result = np.zeros((len(matrix), count), np.float32)
    for row in range(len(matrix)):
        weights, out = matrix[row], result[row]
        for term in range(0, terms - 4, 5):  # five at once, or loading and storing `out` takes the time
            a, b, c, d, e = (
                weights[term],
                weights[term + 1],
                weights[term + 2],
                weights[term + 3],
                weights[term + 4],
            )
            for column in range(count):
                out[column] += (
                    a * columns[term, column]
                    + b * columns[term + 1, column]
                    + c * columns[term + 2, column]
                    + d * columns[term + 3, column]
                    + e * columns[term + 4, column]
                )
        for term in range(terms - terms % 5, terms):
            weight = weights[term]
            for column in range(count):
                out[column] += weight * columns[term, column]
    return result
