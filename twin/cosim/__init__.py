"""Co-simulation: Verilog under cocotb, with the beam and the vendor's hard blocks as models."""
