"""One self-contained HTML page, made from stored trials alone."""
