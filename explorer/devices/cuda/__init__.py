"""Trials on a real GPU."""
