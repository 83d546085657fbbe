`timescale 1ns / 1ps
`default_nettype none

// From the receive FIFO interface of a gigabit MAC to a stream of quanta (Scomparin 2025, section
// 4.1.1). It keeps frames for `address` or for everyone that state a length, and strips their header
// and padding. A quantum is on offer one edge after its last byte, with TLAST if it ends the frame.
// The MAC cannot wait: a quantum that finds the FIFO full is lost.
module kf_ethernet_receiver #(
    parameter DEPTH = 4
) (
    input  wire                         aclk,  // the MAC's byte clock
    input  wire                         aresetn,
    input  wire [47:0]                  address,
    input  wire                         rx_w_wr,
    input  wire [7:0]                   rx_w_data,
    input  wire                         rx_w_sop,
    input  wire                         rx_w_eop,
    output wire [63:0]                  m_axis_tdata,
    output wire                         m_axis_tlast,
    output wire                         m_axis_tvalid,
    input  wire                         m_axis_tready,
    output wire [$clog2(DEPTH + 1)-1:0] fill,
    output wire                         overflow
);
  localparam [3:0] DESTINATION_END = 5, HEADER_END = 13;

  reg [55:0] earlier;
  reg [3:0] position;  // in the header, or beyond it
  reg [2:0] lane;
  reg [7:0] quanta_left;
  reg wanted;

  wire [63:0] bytes = {earlier, rx_w_data};
  wire in_payload = position > HEADER_END;
  wire completes = rx_w_wr && !rx_w_sop && wanted && in_payload && &lane && quanta_left != 0;
  wire unused_ready;

  always @(posedge aclk)
    if (!aresetn) wanted <= 1'b0;
    else if (rx_w_wr) begin
      earlier <= bytes[55:0];
      lane <= in_payload ? lane + 1'b1 : 3'd0;
      if (!in_payload) position <= position + 1'b1;
      if (completes) quanta_left <= quanta_left - 1'b1;
      if (position == DESTINATION_END && bytes[47:0] != address && !(&bytes[47:0])) wanted <= 1'b0;
      // Above 1500 the field names another protocol.
      if (position == HEADER_END) quanta_left <= bytes[15:0] > 1500 ? 8'd0 : bytes[10:3];
      if (rx_w_sop) {position, wanted} <= {4'd1, 1'b1};
      if (rx_w_eop) wanted <= 1'b0;
    end

  kf_axis_fifo #(.WIDTH(65), .DEPTH(DEPTH), .DROP_WHEN_FULL(1)) quanta (
      .aclk(aclk), .aresetn(aresetn),
      .s_axis_tdata({quanta_left == 1, bytes}), .s_axis_tvalid(completes),
      .s_axis_tready(unused_ready), .m_axis_tdata({m_axis_tlast, m_axis_tdata}),
      .m_axis_tvalid(m_axis_tvalid), .m_axis_tready(m_axis_tready), .fill(fill), .overflow(overflow));
endmodule

`resetall
