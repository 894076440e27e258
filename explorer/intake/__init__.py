"""Files written for KernelBench or GPU MODE, taken in as they are: as rivals, as references, or to be tuned."""
