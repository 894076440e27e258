"""torch's global switches for precision. A file may set them, and that must not reach any other file's verdict."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class TorchSettings(NamedTuple):
    """The defaults are torch's, which both contests leave as they are."""

    matmul_tf32: bool = False
    cudnn_tf32: bool = True
    cudnn_benchmark: bool = False
    cudnn_deterministic: bool = False
    cudnn_enabled: bool = True

    @classmethod
    def current(cls) -> "TorchSettings":
        from torch.backends import cuda, cudnn

        # `allow_tf32` cannot be read once a program has set one of these.
        precisions = cuda.matmul.fp32_precision, cudnn.conv.fp32_precision  # type: ignore[attr-defined]
        return cls(
            precisions[0] == "tf32", precisions[1] == "tf32", cudnn.benchmark, cudnn.deterministic, cudnn.enabled
        )

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Whatever the block sets is undone too."""
        before = self.current()
        self._apply()
        try:
            yield
        finally:
            before._apply()

    def _apply(self) -> None:
        import torch
        from torch.backends import cudnn

        if self != self.current():
            torch.set_float32_matmul_precision("high" if self.matmul_tf32 else "highest")
            cudnn.allow_tf32, cudnn.benchmark, cudnn.deterministic, cudnn.enabled = self[1:]


# A harness runs its reference in the file's process, and so under the file's settings. Each loaded file has an entry.
settings_of_loaded_files: list[TorchSettings] = []
