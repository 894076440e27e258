"""The kinds of variant, one folder each. A backend owns how its variants are built and run."""
