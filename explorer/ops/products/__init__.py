"""Matrix products: `linear` and `matmul`."""
