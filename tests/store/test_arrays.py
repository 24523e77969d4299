import numpy as np
import pyarrow as pa
import pytest

from simlog.logger.arrays import to_numpy


@pytest.mark.parametrize("kind", ["float32", "float64", "int8", "uint64"])
def test_nulls_become_what_arrow_makes_of_them(kind):
    array = pa.array([None if n % 3 == 0 else n for n in range(40)], kind)
    for column in (array, array.slice(11, 20), pa.chunked_array([array[5:9], array[1:]])):
        expected = column.to_numpy(zero_copy_only=False)
        np.testing.assert_array_equal(to_numpy(column), expected, strict=True)
