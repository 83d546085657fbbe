"""Kernels, written with the operations of `twin.aie.program.Program`."""
