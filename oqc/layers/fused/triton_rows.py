"""Rows of an image in registers. A row is a tuple with one vector of channels for each pixel.

A thread then holds whole rows of its own channels, so a pixel's neighbours cost no memory traffic.
Triton can grow a tuple only with `+`, and cannot iterate over a range in a comprehension.
"""
# mypy: ignore-errors
# ruff: noqa: RUF005

import triton
import triton.language as tl


@triton.jit
def load(pointers, mask, STRIDE: tl.constexpr, COUNT: tl.constexpr):
    row = ()
    for j in tl.static_range(COUNT):
        row = row + (tl.load(pointers + j * STRIDE, mask, other=0.0),)
    return row


@triton.jit
def store(pointers, row, mask, STRIDE: tl.constexpr):
    for j in tl.static_range(len(row)):
        tl.store(pointers + j * STRIDE, row[j], mask)


@triton.jit
def repeat(value, COUNT: tl.constexpr):
    row = ()
    for _ in tl.static_range(COUNT):
        row = row + (value,)
    return row


@triton.jit
def plus(row, bias):
    """Also widens to float32, the type of `bias`."""
    out = ()
    for j in tl.static_range(len(row)):
        out = out + (row[j].to(tl.float32) + bias,)
    return out


@triton.jit
def add_sum(total, row):
    for j in tl.static_range(len(row)):
        total += row[j]
    return total


@triton.jit
def add_filtered(totals, row, left, middle, right):
    """totals[j] + left·row[j−1] + middle·row[j] + right·row[j+1], with zeros beyond the ends."""
    out = ()
    for j in tl.static_range(len(row)):
        total = totals[j] + middle * row[j]
        if j > 0:
            total += left * row[j - 1]
        if j < len(row) - 1:
            total += right * row[j + 1]
        out = out + (total,)
    return out


@triton.jit
def add_tap_gradients(left, middle, right, grads, row):
    """Adds the gradients of the three taps of `add_filtered`, given those of its result."""
    for j in tl.static_range(len(row)):
        middle += grads[j] * row[j]
        if j > 0:
            left += grads[j] * row[j - 1]
        if j < len(row) - 1:
            right += grads[j] * row[j + 1]
    return left, middle, right
