"""Compiled functions that run without the GIL.

They are written in Numba's subset of Python with the decorators in `declarations`. A kernel uses
only functions and constants of this package, because the cache key covers only its files.
"""
