"""The kernels of `gated_conv`. A thread takes one channel's gate and value and slides down its images.

Pixels of z are [BLOCK, 2], and `w` holds the 11 entries of `filters`. The window is (row above, row, row
below, next row as loaded). The last is fetched a step early, so that arithmetic hides the wait for memory.
"""
# mypy: ignore-errors
# ruff: noqa: RUF005

import triton
import triton.language as tl

from oqc.layers.fused.triton_rows import add_filtered, add_sum, add_tap_gradients, load, plus, repeat, store


@triton.jit
def _locate(H: tl.constexpr, BLOCK: tl.constexpr):
    """This program's place in the batch, its channels, and their offsets in a pixel of z."""
    blocks: tl.constexpr = (H + BLOCK - 1) // BLOCK
    channel = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    return (tl.program_id(0) // blocks).to(tl.int64), channel, 2 * channel[:, None] + tl.arange(0, 2)[None, :]


@triton.jit
def _open_window(z, live, w, ROWS: tl.constexpr, COLUMNS: tl.constexpr, H: tl.constexpr):
    """The window one row above the image."""
    zeros = repeat(tl.full(z.shape, 0.0, tl.float32), COLUMNS)
    first = load(z, live[:, None], 2 * H, COLUMNS)
    second = load(z + COLUMNS * 2 * H, live[:, None] & (ROWS > 1), 2 * H, COLUMNS)
    return zeros, zeros, plus(first, w[10]), second


@triton.jit
def _slide(window, i, z, live, w, ROWS: tl.constexpr, COLUMNS: tl.constexpr, H: tl.constexpr):
    """The window at row i. Below the image lie zeros, without the bias."""
    below = plus(window[3], tl.where(i + 1 < ROWS, w[10], 0.0))
    ahead = load(z + (i + 2) * COLUMNS * 2 * H, live[:, None] & (i + 2 < ROWS), 2 * H, COLUMNS)
    return window[1], window[2], below, ahead


@triton.jit
def _convolve(window, w):
    row = repeat(w[9], len(window[0]))
    for k in tl.static_range(3):
        row = add_filtered(row, window[k], w[3 * k], w[3 * k + 1], w[3 * k + 2])
    return row


@triton.jit
def _activate(x, GELU: tl.constexpr):
    """The activation and its slope."""
    if GELU:
        share = 0.5 + 0.5 * tl.erf(0.7071067812 * x)
        slope = share + 0.3989422804 * x * tl.exp(-0.5 * x * x)
    else:
        share = 1 / (1 + tl.exp(-x))
        slope = share * (1 + x * (1 - share))
    return x * share, slope


@triton.jit
def _place_in_b(channel, pair, live, GATED: tl.constexpr):
    """This program's offsets in a pixel of b, and their mask."""
    if GATED:
        offsets, mask = channel, live
    else:
        offsets, mask = pair, live[:, None]
    return offsets, mask


@triton.jit
def _gate_backward(pairs, grads, GELU: tl.constexpr, GATED: tl.constexpr):
    row = ()
    for j in tl.static_range(len(pairs)):
        grad = grads[j].to(tl.float32)
        if GATED:
            gate, value = tl.split(pairs[j])
            activated, slope = _activate(gate, GELU)
            row = row + (tl.join(grad * value * slope, grad * activated),)
        else:
            row = row + (grad * _activate(pairs[j], GELU)[1],)
    return row


@triton.jit
def forward(
    z,
    filters,
    b,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    H: tl.constexpr,
    GELU: tl.constexpr,
    GATED: tl.constexpr,
    BLOCK: tl.constexpr,
):
    image, channel, pair = _locate(H, BLOCK)
    live = channel < H
    OUT: tl.constexpr = H if GATED else 2 * H
    offsets, mask = _place_in_b(channel, pair, live, GATED)
    z += image * ROWS * COLUMNS * 2 * H + pair
    b += image * ROWS * COLUMNS * OUT + offsets

    w = load(filters + pair, live[:, None], 2 * H, 11)
    window = _open_window(z, live, w, ROWS, COLUMNS, H)
    for i in range(ROWS):
        window = _slide(window, i, z, live, w, ROWS, COLUMNS, H)
        pairs = _convolve(window, w)
        row = b + i * COLUMNS * OUT
        for j in tl.static_range(COLUMNS):
            if GATED:
                gate, value = tl.split(pairs[j])
                tl.store(row + j * OUT, _activate(gate, GELU)[0] * value, mask)
            else:
                tl.store(row + j * OUT, _activate(pairs[j], GELU)[0], mask)


@triton.jit
def backward(
    z,
    filters,
    db,
    dz,
    partial_sums,
    batch,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    H: tl.constexpr,
    GELU: tl.constexpr,
    GATED: tl.constexpr,
    BLOCK: tl.constexpr,
    IMAGES: tl.constexpr,
):
    """Each group of `IMAGES` images writes its own gradient of `filters`: atomics would not be repeatable."""
    group, channel, pair = _locate(H, BLOCK)
    exists = channel < H
    OUT: tl.constexpr = H if GATED else 2 * H
    zero = tl.full((BLOCK, 2), 0.0, tl.float32)

    w = load(filters + pair, exists[:, None], 2 * H, 11)
    d_taps, d_after, d_before = repeat(zero, 9), zero, zero
    for offset in range(IMAGES):
        image = group * IMAGES + offset
        live = exists & (image < batch)
        token = image * ROWS * COLUMNS
        source, target = z + token * 2 * H + pair, dz + token * 2 * H + pair
        offsets, mask = _place_in_b(channel, pair, live, GATED)
        upstream = db + token * OUT + offsets

        window = _open_window(source, live, w, ROWS, COLUMNS, H)
        ahead = load(upstream, mask, OUT, COLUMNS)
        row, below = repeat(zero, COLUMNS), repeat(zero, COLUMNS)
        for i in range(ROWS):
            window = _slide(window, i, source, live, w, ROWS, COLUMNS, H)
            grads = _gate_backward(_convolve(window, w), ahead, GELU, GATED)
            ahead = load(upstream + (i + 1) * COLUMNS * OUT, mask & (i + 1 < ROWS), OUT, COLUMNS)

            # Row i's gradient reaches rows i−1, i and i+1 of dz, and completes the first of them.
            above = add_filtered(row, grads, w[2], w[1], w[0])
            row = add_filtered(below, grads, w[5], w[4], w[3])
            below = add_filtered(repeat(zero, COLUMNS), grads, w[8], w[7], w[6])
            store(target + (i - 1) * COLUMNS * 2 * H, above, live[:, None] & (i > 0), 2 * H)

            sums = ()
            for k in tl.static_range(3):
                sums += add_tap_gradients(d_taps[3 * k], d_taps[3 * k + 1], d_taps[3 * k + 2], grads, window[k])
            d_taps, d_after = sums, add_sum(d_after, grads)
            d_before = tl.where(i > 0, add_sum(d_before, above), d_before)
        store(target + (ROWS - 1) * COLUMNS * 2 * H, row, live[:, None], 2 * H)
        d_before = add_sum(d_before, row)

    store(partial_sums + group * 11 * 2 * H + pair, d_taps + (d_after, d_before), exists[:, None], 2 * H)
