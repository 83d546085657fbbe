"""Networks in FPGA fabric, in the styles of hls4ml and FINN."""
