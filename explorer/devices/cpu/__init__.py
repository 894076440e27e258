"""The emulator: real CUDA source, built by g++ and run on the CPU with a fiber for each thread."""

from dataclasses import replace

from explorer.model.hardware import H100

# Few SMs keep grids that are sized by the device small, and make their grid-stride loops go round.
EMULATED = replace(H100, name="cpu", sm_count=4)
