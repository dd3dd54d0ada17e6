"""scikit-learn's handwritten digits, which come with the library."""

from functools import partial

import numpy as np

from oqc.tasks.images.data.listing import Listing, Sample


def read_digits() -> Listing:
    from sklearn.datasets import load_digits  # slow to import, and no other dataset needs it

    digits = load_digits()
    gray = np.rint(digits.images * (255 / 16)).astype(np.uint8)  # N×8×8, from 0..16
    images = np.repeat(gray[..., None], 3, axis=-1)
    samples = [
        Sample(str(label), f"digit {row}", partial(images.__getitem__, row)) for row, label in enumerate(digits.target)
    ]
    return Listing("scikit-learn", samples, [])
