"""Checks and times configs: on a GPU, on the emulator, or from a recording."""
