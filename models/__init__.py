"""Clocks, timing primitives and the blocks built from them."""
