`timescale 1ns / 1ps
`default_nettype none

// Sends one 16-bit code a frame to an AD5541A with LDAC tied low (Scomparin 2025, section 5.2).
// It takes a word on an edge where `frame` is high. Chip select stays high for one clock, then low
// for 16, and its rise, 17 clocks after the word was taken, latches the code. Without a word, chip
// select stays high and the DAC holds.
module kf_ad5541a_transmitter (
    input  wire        aclk,   // 17 times the revolution frequency
    input  wire        aresetn,
    input  wire        frame,  // the revolution marker: high for one clock in 17
    input  wire [15:0] s_axis_tdata,
    input  wire        s_axis_tvalid,
    output wire        s_axis_tready,
    output wire        sclk,
    output reg         cs_n,
    output reg         din
);
  reg [15:0] shifter;
  reg [4:0] bits_left;

  // The DAC samples on the rising SCLK, half a period after din changes.
  assign sclk = !aclk;
  assign s_axis_tready = frame && bits_left == 0;

  always @(posedge aclk)
    if (!aresetn) begin
      bits_left <= 0;
      {cs_n, din} <= 2'b10;
    end else if (bits_left != 0) begin
      {cs_n, din, shifter} <= {1'b0, shifter, 1'b0};
      bits_left <= bits_left - 1'b1;
    end else begin
      cs_n <= 1'b1;
      if (s_axis_tvalid && s_axis_tready) begin
        shifter   <= s_axis_tdata;
        bits_left <= 5'd16;
      end
    end
endmodule

`resetall
