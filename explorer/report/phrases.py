"""Small pieces of wording that the sentences and templates share."""

from collections.abc import Collection, Iterable, Sequence

from markupsafe import Markup

from explorer.model.config import Config, Value
from explorer.model.hardware import DeviceKind, gpu_name
from explorer.results.compare import Verdict, verdict
from explorer.results.index import Best
from explorer.results.schema import Row
from explorer.units import duration


def is_at_floor(share: float | None) -> bool:
    """Within 2% of the floor, little but noise is left. A kernel far below it must be skipping some of its input."""
    return 0.98 <= (share or 0) <= 1.15


def too_close(one: Row, other: Row) -> bool:
    return verdict(Best.of_row(one), Best.of_row(other)) == Verdict.TOO_CLOSE


def code(value: Value) -> Markup:
    return Markup("<code>{}</code>").format('""' if value == "" else value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Sequence[Markup], last: str = "and") -> Markup:
    return Markup(f" {last} ").join([Markup(", ").join(items[:-1]), items[-1]] if len(items) > 1 else items)


def assigned(config: Config, names: Iterable[str]) -> Markup:
    return listed([code(f"{name}={config.params[name]}") for name in names])


def percent(share: float) -> str:
    return f"{share:.1%}"


def times(ratio: float) -> str:
    return f"{ratio:,.{2 if ratio < 10 else 1 if ratio < 100 else 0}f}×"


def extra_time(time_us: float, base_us: float) -> str:
    return f"{duration(time_us - base_us)} ({behind(time_us / base_us)})"


def round_amount(amount: float, unit: str) -> str:
    power = min(len(f"{amount:.0f}") - 1, 15) // 3
    return f"{amount / 1000**power:.4g} {' KMGTP'[power].strip()}{unit}"


def round_duration(time_us: float) -> str:
    """A tick's label has no trailing zeros."""
    scale, unit = (1e6, "s") if time_us >= 1e6 else (1e3, "ms") if time_us >= 1e3 else (1, "µs")
    return f"{time_us / scale:.5g} {unit}"


def behind(ratio: float) -> str:
    """Writes a time's ratio to the best one briefly enough for a table cell."""
    return f"{ratio - 1:+.{1 if ratio < 1.0995 else 0}%}" if ratio < 9.995 else times(ratio)


def settings(row: Row) -> list[str]:
    options = [f"{name}={value}" for name, value in row.case.options.items()]
    stated = ({} if row.cache_mode == "cold" else {"cache": row.cache_mode}) | row.goal.stated
    return [row.dtype, *options, *(f"{name}={value}" for name, value in stated.items())]


def case_details(row: Row, without: Collection[str] = ()) -> str:
    """Names a case without its problem."""
    sizes = [f"{axis}={size}" for axis, size in row.case.axes.items()]
    return " ".join(sizes + [word for word in settings(row) if word not in without])


def reproduce_command(row: Row) -> str:
    """Older results of the emulator hold a command that does not name it."""
    command = row.extras.get("command", "")
    lacks_device = row.device_kind is DeviceKind.EMULATOR and command and " --device" not in command
    return f"{command} --device {DeviceKind.EMULATOR}" if lacks_device else command


def device_name(device: str) -> str:
    names = {DeviceKind.EMULATOR: "CPU emulator", DeviceKind.REPLAY: f"replay of {gpu_name(device)}"}
    return names.get(DeviceKind.of(device), device)
