`timescale 1ns / 1ps
`default_nettype none

// Counts the cycles on which `happened` is high. It stops at all ones: a wrapped count of lost
// words would look healthy.
module kf_event_counter #(
    parameter WIDTH = 32
) (
    input  wire             clk,
    input  wire             resetn,
    input  wire             happened,
    output reg  [WIDTH-1:0] count
);
  always @(posedge clk)
    if (!resetn) count <= 0;
    else if (happened) count <= &count ? count : count + 1'b1;
endmodule

`resetall
