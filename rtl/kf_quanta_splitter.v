`timescale 1ns / 1ps
`default_nettype none

// From the packer's beats to one quantum a clock, without the unused ones. The first of a turn
// passes at once. Neither side can wait, so a turn must have at least as many clocks as quanta.
module kf_quanta_splitter #(
    parameter DEPTH = 50  // beats: over three quarters of those in a turn
) (
    input  wire         aclk,
    input  wire         aresetn,
    input  wire [255:0] s_axis_tdata,
    input  wire         s_axis_tvalid,
    output wire [63:0]  m_axis_tdata,
    output wire         m_axis_tvalid
);
  reg [1:0] lane;
  wire [255:0] oldest;
  wire [$clog2(DEPTH+1)-1:0] unused_fill;
  wire waiting, unused_ready, unused_overflow;

  wire [255:0] beat = waiting ? oldest : s_axis_tdata;
  wire [1:0] next_lane = lane + 1'b1;
  wire ends_beat = next_lane == 0 || beat[64*next_lane+56+:8] == 0;

  assign m_axis_tdata  = beat[64*lane+:64];
  assign m_axis_tvalid = waiting || s_axis_tvalid;

  always @(posedge aclk)
    if (!aresetn) lane <= 0;
    else if (m_axis_tvalid) lane <= ends_beat ? 0 : next_lane;

  kf_axis_fifo #(.WIDTH(256), .DEPTH(DEPTH)) beats (
      .aclk(aclk), .aresetn(aresetn),
      .s_axis_tdata(s_axis_tdata), .s_axis_tvalid(s_axis_tvalid && (waiting || !ends_beat)),
      .s_axis_tready(unused_ready), .m_axis_tdata(oldest), .m_axis_tvalid(waiting),
      .m_axis_tready(ends_beat), .fill(unused_fill), .overflow(unused_overflow));
endmodule

`resetall
