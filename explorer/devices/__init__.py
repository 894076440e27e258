"""Where trials run: a CUDA GPU, the CPU emulator or a recording."""
