`timescale 1ns / 1ps
`default_nettype none

// Brings a level, or a Gray-coded count, into a clock domain through STAGES flip-flops.
module kf_synchronizer #(
    parameter WIDTH  = 1,
    parameter STAGES = 2
) (
    input  wire             clk,
    input  wire [WIDTH-1:0] foreign,
    output wire [WIDTH-1:0] settled
);
  (* ASYNC_REG = "TRUE" *) reg [STAGES*WIDTH-1:0] flops;
  wire [(STAGES+1)*WIDTH-1:0] chain = {flops, foreign};

  always @(posedge clk) flops <= chain[STAGES*WIDTH-1:0];
  assign settled = chain[STAGES*WIDTH+:WIDTH];
endmodule

`resetall
