"""The loop that joins search, device and store."""
