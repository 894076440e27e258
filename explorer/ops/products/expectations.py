"""Where the kernels beat torch on a case that was never swept. The bounds are from timings of drawn shapes on an H100,
and keep clear of every case that lost."""

import math

_FLOPS_PER_US, _BYTES_PER_US, _LAUNCH_US = 750e6, 2.7e6, 3
# For each sum, torch's own passes take as much longer than the fused activation as moving this many bytes does.
_ACTIVATION_BYTES = {"relu": 4, "gelu": 2.5, "swiglu": 8}


def is_expected_to_win(
    m: int, n: int, k: int, layout: str, activation: str | None, address: int, is_dense: bool
) -> bool:
    """`address` is that of both operands, joined by `|`. Operands that are not dense must be copied first."""
    rows = m if layout[0] == "t" else k, k if layout[1] == "t" else n
    operand_alignment = math.gcd(8, address // 2, *rows)  # This counts elements.
    is_sizeable = 2 * m * n * k >= 1e8
    if not is_dense:
        return math.gcd(8, n, *rows) == 1 and min(m, n, k) >= 512
    if operand_alignment < 8:  # cuBLAS falls back on older kernels, and ours pay for a padded copy.
        is_worst, has_few_rows = math.gcd(operand_alignment, n) == 1, 4 < m <= 64 and n >= 512 and layout == "nt"
        return is_sizeable and (min(m, n) >= 256 or (is_worst and (min(m, n) >= 112 or has_few_rows)))
    if n % 8:  # cuBLAS falls back here too, and ours lose nothing.
        return m > 1 and is_sizeable
    if m <= 32 and n * k >= 1 << 27 and layout == "nt":
        return True
    if activation:
        product_us = _LAUNCH_US + max(2 * m * n * k / _FLOPS_PER_US, 2 * (m + n) * k / _BYTES_PER_US)
        saved_us = _LAUNCH_US + _ACTIVATION_BYTES[activation] * m * n / _BYTES_PER_US
        return saved_us >= product_us * (0.15 if product_us > 150 else 0.4)  # A long product is nearer cuBLAS's time.
    return False
