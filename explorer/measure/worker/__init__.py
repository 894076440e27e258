"""What runs inside the worker process: inputs, checks and timing. Only this part of a sweep imports torch."""
