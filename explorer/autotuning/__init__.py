"""`@explorer.autotune`: each new call of a Triton kernel becomes a problem, which an ordinary sweep tunes."""
