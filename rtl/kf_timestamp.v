`timescale 1ns / 1ps
`default_nettype none

// Sends a DMA the time of each handshake of a stream, and never stalls it (Scomparin 2025, section
// 4.4.2). Time is the count of edges since the reset, so cores that share a reset agree on it.
// A stamp that finds the FIFO full is lost; TLAST follows kf_spy_feedthrough's rule.
module kf_timestamp #(
    parameter WIDTH = 32,
    parameter DEPTH = 16  // stamps that wait; from 2
) (
    input  wire                         aclk,
    input  wire                         aresetn,
    input  wire                         start,  // pulse, while not busy: stamp `words` handshakes
    input  wire [31:0]                  words,
    output wire                         busy,
    input  wire [WIDTH-1:0]             s_axis_tdata,
    input  wire                         s_axis_tvalid,
    output wire                         s_axis_tready,
    output wire [WIDTH-1:0]             m_axis_tdata,
    output wire                         m_axis_tvalid,
    input  wire                         m_axis_tready,
    output wire [63:0]                  m_axis_dma_tdata,
    output wire                         m_axis_dma_tlast,
    output wire                         m_axis_dma_tvalid,
    input  wire                         m_axis_dma_tready,
    output wire [$clog2(DEPTH + 1)-1:0] fill,
    output wire                         overflow
);
  wire [63:0] now, unused_time;

  assign m_axis_tdata = s_axis_tdata;

  kf_event_counter #(.WIDTH(64)) edges (.clk(aclk), .resetn(aresetn), .happened(1'b1), .count(now));

  kf_spy_feedthrough #(.WIDTH(64), .DEPTH(DEPTH)) spy (
      .aclk(aclk), .aresetn(aresetn), .start(start), .words(words), .busy(busy),
      .s_axis_tdata(now), .s_axis_tvalid(s_axis_tvalid), .s_axis_tready(s_axis_tready),
      .m_axis_tdata(unused_time), .m_axis_tvalid(m_axis_tvalid), .m_axis_tready(m_axis_tready),
      .m_axis_dma_tdata(m_axis_dma_tdata), .m_axis_dma_tlast(m_axis_dma_tlast),
      .m_axis_dma_tvalid(m_axis_dma_tvalid), .m_axis_dma_tready(m_axis_dma_tready),
      .fill(fill), .overflow(overflow));
endmodule

`resetall
