"""KernelBench and GPU MODE files, taken as they are: as rivals, or with marked constants to tune."""
