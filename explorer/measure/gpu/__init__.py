"""The timer of a real GPU, and the tools that watch one."""
