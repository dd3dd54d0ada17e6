"""Augmentation of many images at once, with a draw per image.

Each augmentation has two halves. `draw_*` makes the random choices on the host, as a NumPy array with a row
per image. The other half applies them on the images' device, and never reads anything back from it.

An image's result must not depend on what it is processed with. So sums are taken in integers, and products
and sums are separate operations: a fused multiply-add rounds differently in a vector loop and in its tail.
"""

from oqc.data.augment.pipeline import Augmenter, Draws, generator
from oqc.data.augment.transfer import upload

__all__ = ["Augmenter", "Draws", "generator", "upload"]
