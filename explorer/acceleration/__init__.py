"""Unedited PyTorch programs: find the cases that they run, and put the winners in place of torch's kernels."""
