"""The reductions: `functions` is what users call, `recipes` runs a call, and `registered` shows it to torch."""
