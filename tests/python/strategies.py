"""What the property tests draw."""

import numpy as np
from hypothesis import strategies as st

generators = st.integers(0, 2**32).map(np.random.default_rng)
threads = st.sampled_from([1, 2, 3, 7])


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))
