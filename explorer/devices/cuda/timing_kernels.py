"""The timer's own kernels, as a unit that the sweep can compile while the worker is still starting."""

from pathlib import Path

from explorer.compiler.unit import Unit
from explorer.model.hardware import Hardware

READ_KERNELS = {
    (unroll, streaming): f"plain_read<{unroll}, {str(streaming).lower()}>"
    for unroll in (1, 2, 4, 8)
    for streaming in (False, True)
}


def timing_unit(hardware: Hardware) -> Unit:
    source = Path(__file__).with_name("timing.cu").read_text()
    return Unit("", source, ("gate", *READ_KERNELS.values()), (), (), f"sm_{hardware.arch}")
