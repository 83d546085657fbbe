`timescale 1ns / 1ps
`default_nettype none

// Starts an Aurora 64b/66b core (Scomparin 2025, section 4.1.2): reset_pb alone, then pma_init too,
// for long enough that the far end sees the link go down. pma_init is released first.
module kf_aurora_reset #(
    parameter RESET_PB_CYCLES = 256,
    parameter PMA_INIT_CYCLES = 250_000_000  // at least a second
) (
    input  wire aclk,
    input  wire aresetn,
    input  wire restart,  // pulse: run the sequence again
    output reg  reset_pb,
    output reg  pma_init
);
  localparam [31:0] PMA_INIT_RISES = RESET_PB_CYCLES;
  localparam [31:0] PMA_INIT_FALLS = PMA_INIT_RISES + PMA_INIT_CYCLES;
  localparam [31:0] RESET_PB_FALLS = PMA_INIT_FALLS + RESET_PB_CYCLES;

  reg [31:0] cycle;

  always @(posedge aclk)
    if (!aresetn || restart) begin
      cycle <= 1;
      {reset_pb, pma_init} <= 2'b10;
    end else if (reset_pb) begin
      cycle <= cycle + 1'b1;
      pma_init <= cycle >= PMA_INIT_RISES && cycle < PMA_INIT_FALLS;
      reset_pb <= cycle != RESET_PB_FALLS;
    end
endmodule

`resetall
