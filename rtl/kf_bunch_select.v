`timescale 1ns / 1ps
`default_nettype none

// Picks one channel of one bunch from the stream of quanta. Latency 1. Like the Aurora receiver
// that feeds it, it has no ready.
module kf_bunch_select (
    input  wire         aclk,
    input  wire         aresetn,
    input  wire [7:0]   bunch,
    input  wire [1:0]   channel,
    input  wire [255:0] s_axis_tdata,
    input  wire         s_axis_tvalid,
    output reg  [11:0]  m_axis_tdata,
    output reg          m_axis_tvalid
);
  localparam [7:0] KAPTURE_DATA = 8'd1;

  integer lane;

  always @(posedge aclk) begin
    m_axis_tvalid <= 1'b0;
    if (s_axis_tvalid)
      for (lane = 0; lane < 4; lane = lane + 1)
        if (s_axis_tdata[64*lane+48+:16] == {KAPTURE_DATA, bunch}) begin
          m_axis_tdata  <= s_axis_tdata[64*lane+12*channel+:12];
          m_axis_tvalid <= aresetn;
        end
  end
endmodule

`resetall
