"""Choose a tuned config and launch it on a caller's tensors."""
