"""A KernelBench or GPU MODE task, read into the files of a problem."""
