"""Standalone code: tuned kernels and their launch plans as files that run without explorer."""
