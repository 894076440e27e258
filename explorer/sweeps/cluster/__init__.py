"""Sweeps on Dask. A task is one case; the sweep's own process alone reads and writes the results folder."""
