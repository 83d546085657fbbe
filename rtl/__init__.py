"""Synthesizable Verilog."""
