`timescale 1ns / 1ps
`default_nettype none

// Copies a stream's handshakes towards a DMA without ever stalling the stream (Scomparin 2025,
// section 4.2). A copy that finds the FIFO full is lost.
//
// The DMA completes a transfer only on TLAST, and ends it early on an early one. So TLAST marks
// exactly the last word that the recording delivers, also when the last word seen was lost.
module kf_spy_feedthrough #(
    parameter WIDTH = 160,
    parameter DEPTH = 16  // from 2
) (
    input  wire                         aclk,
    input  wire                         aresetn,
    input  wire                         start,  // pulse, while not busy: record `words` handshakes
    input  wire [31:0]                  words,
    output wire                         busy,
    input  wire [WIDTH-1:0]             s_axis_tdata,
    input  wire                         s_axis_tvalid,
    output wire                         s_axis_tready,
    output wire [WIDTH-1:0]             m_axis_tdata,
    output wire                         m_axis_tvalid,
    input  wire                         m_axis_tready,
    output wire [WIDTH-1:0]             m_axis_dma_tdata,
    output wire                         m_axis_dma_tlast,
    output wire                         m_axis_dma_tvalid,
    input  wire                         m_axis_dma_tready,
    output wire [$clog2(DEPTH + 1)-1:0] fill,
    output wire                         overflow
);
  generate
    if (DEPTH < 2) begin : refuse
      kf_spy_feedthrough_DEPTH_must_be_at_least_2 stop ();
    end
  endgenerate

  assign m_axis_tdata  = s_axis_tdata;
  assign m_axis_tvalid = s_axis_tvalid;
  assign s_axis_tready = m_axis_tready;

  reg [31:0] remaining;
  wire copy = s_axis_tvalid && m_axis_tready && remaining != 0;
  wire unused_ready;

  assign busy = remaining != 0 || m_axis_dma_tvalid;
  assign m_axis_dma_tlast = remaining == 0 && fill == 1;

  always @(posedge aclk)
    if (!aresetn) remaining <= 0;
    else if (copy) remaining <= remaining - 1'b1;
    else if (start && !busy) remaining <= words;

  kf_axis_fifo #(.WIDTH(WIDTH), .DEPTH(DEPTH), .DROP_WHEN_FULL(1)) copies (
      .aclk(aclk), .aresetn(aresetn),
      .s_axis_tdata(s_axis_tdata), .s_axis_tvalid(copy), .s_axis_tready(unused_ready),
      .m_axis_tdata(m_axis_dma_tdata), .m_axis_tvalid(m_axis_dma_tvalid),
      .m_axis_tready(m_axis_dma_tready), .fill(fill), .overflow(overflow));
endmodule

`resetall
