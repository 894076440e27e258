"""Times, sizes and rates as text, the same in the terminal and in reports."""


def duration(time_us: float) -> str:
    scale, unit = (1e6, "s") if time_us >= 1e6 else (1e3, "ms") if time_us >= 1e3 else (1, "µs")
    value = time_us / scale
    return f"{value:.{3 if value < 10 and scale > 1 else 2 if value < 100 else 1}f} {unit}"


def energy(energy_mj: float) -> str:
    scale, unit = (1e3, "J") if energy_mj >= 1e3 else (1, "mJ") if energy_mj >= 1 else (1e-3, "µJ")
    return f"{energy_mj / scale:.4g} {unit}"


def size(nbytes: float) -> str:
    for scale, unit in [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "KB")]:
        if nbytes >= scale:
            return f"{nbytes / scale:,.1f} {unit}"
    return f"{nbytes:.0f} B"


def rate(value: float) -> str:
    """Writes at least three significant figures, for a tiny case as for a huge one."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
