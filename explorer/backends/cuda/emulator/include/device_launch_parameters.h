// This header is empty: its device side is always there, and its host side is of no use to a kernel.
