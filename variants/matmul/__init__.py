"""The matrix product on tensor cores, with a fused bias and activation."""

from .defaults import few_rows_default, persistent_default
from .hopper import FEW_ROWS, PERSISTENT, few_rows, persistent
from .portable import PORTABLE, portable, portable_default
from .problem import problem

problem.variant("wgmma.cu", FEW_ROWS, default=few_rows_default, arch="sm_90a", alignment=2)(few_rows)
problem.variant("wgmma.cu", PERSISTENT, default=persistent_default, arch="sm_90a", alignment=2)(persistent)
problem.variant("mma_sync.cu", PORTABLE, default=portable_default, arch="sm_80", alignment=2)(portable)
