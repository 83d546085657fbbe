`timescale 1ns / 1ps
`default_nettype none

// Keeps the highest fill and the drops of a FIFO that drops when full, on its writing side.
module kf_fifo_monitor #(
    parameter FILL_BITS = 5
) (
    input  wire                 clk,
    input  wire                 resetn,
    input  wire                 offered,
    input  wire                 overflow,
    input  wire [FILL_BITS-1:0] fill,
    output wire [31:0]          drops,
    output reg  [31:0]          peak  // counts the word being written: this depth is enough
);
  wire [31:0] wide_fill = {{(32 - FILL_BITS) {1'b0}}, fill};

  always @(posedge clk)
    if (!resetn) peak <= 0;
    else if (offered && !overflow && wide_fill >= peak) peak <= wide_fill + 1'b1;

  kf_event_counter lost (.clk(clk), .resetn(resetn), .happened(overflow), .count(drops));
endmodule

`resetall
