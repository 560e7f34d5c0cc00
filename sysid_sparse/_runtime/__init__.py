"""Execution support: JIT compilation, SIMD primitives, threads and worker processes."""
