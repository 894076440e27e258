"""Small pieces of wording that the sentences and templates share."""

from collections.abc import Collection, Sequence

from markupsafe import Markup

from explorer.model.config import Value
from explorer.model.hardware import DeviceKind, gpu_name
from explorer.results.schema import Row


def code(value: Value) -> Markup:
    return Markup("<code>{}</code>").format('""' if value == "" else value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[Markup]) -> Markup:
    return Markup(" and ").join([Markup(", ").join(items[:-1]), items[-1]] if len(items) > 1 else items)


def times(ratio: float) -> str:
    return f"{ratio:,.{2 if ratio < 10 else 1 if ratio < 100 else 0}f}×"


def longer_than(ratio: float) -> str:
    return f"{ratio - 1:.0%} longer than" if ratio < 1.995 else f"{times(ratio)} as long as"


def round_duration(time_us: float) -> str:
    """A tick's label has no trailing zeros."""
    scale, unit = (1e6, "s") if time_us >= 1e6 else (1e3, "ms") if time_us >= 1e3 else (1, "µs")
    return f"{time_us / scale:.5g} {unit}"


def behind(ratio: float) -> str:
    """Writes a time's ratio to the best one briefly enough for a table cell."""
    return f"{ratio - 1:+.{1 if ratio < 1.0995 else 0}%}" if ratio < 1.995 else times(ratio)


def settings(row: Row) -> list[str]:
    options = [f"{name}={value}" for name, value in row.case.options.items()]
    return [row.dtype, *options, *([] if row.cache_mode == "cold" else [f"cache={row.cache_mode}"])]


def case_details(row: Row, without: Collection[str] = ()) -> str:
    """Names a case without its problem."""
    sizes = [f"{axis}={size}" for axis, size in row.case.axes.items()]
    return " ".join(sizes + [word for word in settings(row) if word not in without])


def device_name(device: str) -> str:
    names = {DeviceKind.EMULATOR: "CPU emulator", DeviceKind.REPLAY: f"replay of {gpu_name(device)}"}
    return names.get(DeviceKind.of(device), device)
