"""Which configs to try, and which one won."""
