"""Kernel functions, and the kernel expansion that every estimator produces."""
