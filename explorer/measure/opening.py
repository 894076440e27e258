"""Opens the device that a spec names. The modules of the other kinds are never imported."""

from collections.abc import Mapping

from explorer.build.interface import Build
from explorer.errors import InputError
from explorer.measure.device import Device, DeviceSpec
from explorer.model.hardware import DeviceKind


def open_device(spec: DeviceSpec, against: Mapping[str, Build] | None = None, keeps_worker: bool = False) -> Device:
    """`against` holds rivals that no problem declares, by name. A kept worker serves the next sweep."""
    if spec.kind is not DeviceKind.REPLAY:
        from explorer.measure.live import LiveDevice

        return LiveDevice(spec, against or {}, keeps_worker)
    from explorer.measure.replay import PacedReplayDevice, ReplayDevice

    if against:
        raise InputError(f"{next(iter(against))} is in no recording: timing it needs an NVIDIA GPU")
    return PacedReplayDevice(spec.cache) if spec.paced else ReplayDevice(spec.cache)
