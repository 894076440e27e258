"""The emulator: real CUDA source, built by g++ and run on the CPU with a fiber for each thread."""
