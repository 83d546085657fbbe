`timescale 1ns / 1ps
`default_nettype none

// Sums one channel's codes for each bunch (Scomparin 2025, section 6.1.4). It listens to the beats of
// kf_quanta_packer, and never stalls them. Each group of four bunches counts its own turns, so a lost
// beat delays that group's reading and does not falsify it.
//
// One edge after a group's last turn, its reading is on offer: {first bunch, four 32-bit sums}, the
// first bunch's lowest. A reading that finds the FIFO full is lost.
module kf_filling_monitor #(
    parameter DEPTH = 64  // readings that wait
) (
    input  wire                         aclk,
    input  wire                         aresetn,
    input  wire [1:0]                   channel,
    input  wire [20:0]                  turns,  // in a reading: 1 to 2^20, so that no sum overflows
    input  wire [255:0]                 s_axis_tdata,
    input  wire                         s_axis_tvalid,
    output wire [135:0]                 m_axis_tdata,
    output wire                         m_axis_tvalid,
    input  wire                         m_axis_tready,
    output wire [$clog2(DEPTH + 1)-1:0] fill,
    output wire                         overflow
);
  localparam [7:0] KAPTURE_DATA = 8'd1;

  // Memory has no reset, so a flag for each group says whether its entry counts.
  reg [148:0] entries[0:63];
  reg [63:0] running;

  wire [5:0] group = s_axis_tdata[55:50];
  wire counts = s_axis_tvalid && s_axis_tdata[63:56] == KAPTURE_DATA;
  wire [148:0] entry = running[group] ? entries[group] : 149'd0;
  wire [20:0] seen = entry[148:128] + 1'b1;
  wire complete = seen >= turns;
  wire [127:0] sums;
  wire unused_ready;

  genvar lane;
  generate
    for (lane = 0; lane < 4; lane = lane + 1) begin : add
      wire is_data = s_axis_tdata[64*lane+56+:8] == KAPTURE_DATA;
      wire [11:0] code = is_data ? s_axis_tdata[64*lane+12*channel+:12] : 12'd0;
      assign sums[32*lane+:32] = entry[32*lane+:32] + {20'd0, code};
    end
  endgenerate

  always @(posedge aclk)
    if (!aresetn) running <= 0;
    else if (counts) begin
      entries[group] <= {seen, sums};
      running[group] <= !complete;
    end

  kf_axis_fifo #(.WIDTH(136), .DEPTH(DEPTH), .DROP_WHEN_FULL(1)) readings (
      .aclk(aclk), .aresetn(aresetn),
      .s_axis_tdata({group, 2'b00, sums}), .s_axis_tvalid(counts && complete),
      .s_axis_tready(unused_ready), .m_axis_tdata(m_axis_tdata), .m_axis_tvalid(m_axis_tvalid),
      .m_axis_tready(m_axis_tready), .fill(fill), .overflow(overflow));
endmodule

`resetall
