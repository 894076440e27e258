// Empty: the device side of this header is always there, and the host side is of no use to a kernel.
