`timescale 1ns / 1ps
`default_nettype none

// Frames quanta for the transmit FIFO interface of a gigabit MAC (Scomparin 2025, section 4.1.1),
// which adds the preamble and the checksum. One quantum a frame is the single-data mode.
//
// The MAC cannot wait in mid-frame, so a frame starts only when its whole payload has crossed. Its
// quanta then leave the crossing at the line's pace. A quantum that finds the crossing full is lost.
module kf_ethernet_transmitter #(
    parameter DEPTH = 256,  // quanta: a power of two, and at least a frame
    parameter SYNC_STAGES = 2
) (
    // Change these only in reset.
    input  wire [47:0]            destination,
    input  wire [47:0]            source,
    input  wire [7:0]             quanta_per_frame,  // 1 to 187
    output wire                   misconfigured,     // no such frame can be sent, and none is
    input  wire                   s_aclk,
    input  wire                   s_aresetn,
    input  wire [63:0]            s_axis_tdata,
    input  wire                   s_axis_tvalid,
    output wire [$clog2(DEPTH):0] fill,
    output wire                   overflow,
    // The MAC's byte clock. Each tx_r_rd is answered in the next cycle.
    input  wire                   m_aclk,
    input  wire                   m_aresetn,
    output wire                   tx_r_data_rdy,
    input  wire                   tx_r_rd,
    output reg  [7:0]             tx_r_data,
    output reg                    tx_r_valid,
    output reg                    tx_r_sop,
    output reg                    tx_r_eop
);
  localparam [10:0] HEADER_BYTES = 14, LEAST_PAYLOAD_BYTES = 46;
  localparam [6:0] OVERHEAD_BYTES = 38;  // preamble, header, checksum and gap

  wire [10:0] length = {quanta_per_frame, 3'b000};
  wire [10:0] padding = length < LEAST_PAYLOAD_BYTES ? LEAST_PAYLOAD_BYTES - length : 11'd0;

  assign misconfigured = quanta_per_frame == 0 || length > 1500 || {24'd0, quanta_per_frame} > DEPTH;

  // Each whole frame sends a token across, on the same edge as its last quantum.

  reg [7:0] written;
  wire writes = s_axis_tvalid && !overflow;
  wire completes = writes && written + 1'b1 == quanta_per_frame && !misconfigured;

  always @(posedge s_aclk)
    if (!s_aresetn || completes) written <= 0;
    else if (writes) written <= written + 1'b1;

  reg [7:0] taken;
  reg [6:0] waiting_cycles;
  wire [63:0] crossed, quantum;
  wire [$clog2(DEPTH):0] unused_token_fill;
  wire [3:0] unused_staged_fill;
  wire [5:0] unused;
  wire frame_whole, has_place, staged;
  wire takes = waiting_cycles == 0 && (taken != 0 || frame_whole) && has_place;
  wire takes_last = taken + 1'b1 == quanta_per_frame;

  kf_axis_async_fifo #(
      .WIDTH(64), .DEPTH(DEPTH), .SYNC_STAGES(SYNC_STAGES), .DROP_WHEN_FULL(1)
  ) crossing (
      .s_aclk(s_aclk), .s_aresetn(s_aresetn),
      .s_axis_tdata(s_axis_tdata), .s_axis_tvalid(s_axis_tvalid), .s_axis_tready(unused[0]),
      .fill(fill), .overflow(overflow), .m_aclk(m_aclk), .m_aresetn(m_aresetn),
      .m_axis_tdata(crossed), .m_axis_tvalid(unused[1]), .m_axis_tready(takes));

  kf_axis_async_fifo #(.WIDTH(1), .DEPTH(DEPTH), .SYNC_STAGES(SYNC_STAGES)) tokens (
      .s_aclk(s_aclk), .s_aresetn(s_aresetn),
      .s_axis_tdata(1'b0), .s_axis_tvalid(completes), .s_axis_tready(unused[2]),
      .fill(unused_token_fill), .overflow(unused[3]), .m_aclk(m_aclk), .m_aresetn(m_aresetn),
      .m_axis_tdata(unused[4]), .m_axis_tvalid(frame_whole), .m_axis_tready(takes && taken == 0));

  always @(posedge m_aclk)
    if (!m_aresetn) {taken, waiting_cycles} <= 0;
    else if (takes) begin
      taken <= takes_last ? 0 : taken + 1'b1;
      waiting_cycles <= 7'd7 + (takes_last ? padding[6:0] + OVERHEAD_BYTES : 7'd0);
    end else if (waiting_cycles != 0) waiting_cycles <= waiting_cycles - 1'b1;

  // Quanta wait here while the preamble and the header go out.

  reg [10:0] position;
  wire [111:0] header = {destination, source, 5'd0, length};
  wire [10:0] offset = position - HEADER_BYTES;
  wire in_header = position < HEADER_BYTES;
  wire in_quanta = !in_header && offset < length;
  wire ends = offset + 1'b1 == length + padding;
  wire reads = tx_r_rd && (position != 0 || staged);

  assign tx_r_data_rdy = position == 0 && staged;

  kf_axis_fifo #(.WIDTH(64), .DEPTH(8)) staging (
      .aclk(m_aclk), .aresetn(m_aresetn),
      .s_axis_tdata(crossed), .s_axis_tvalid(takes), .s_axis_tready(has_place),
      .m_axis_tdata(quantum), .m_axis_tvalid(staged),
      .m_axis_tready(reads && in_quanta && &offset[2:0]),
      .fill(unused_staged_fill), .overflow(unused[5]));

  always @(posedge m_aclk)
    if (!m_aresetn) {position, tx_r_valid, tx_r_sop, tx_r_eop} <= 0;
    else begin
      {tx_r_valid, tx_r_sop, tx_r_eop} <= {reads, reads && position == 0, reads && ends};
      if (reads) begin
        position <= ends ? 0 : position + 1'b1;
        tx_r_data <= in_header ? header[111-8*position[3:0]-:8] :
            in_quanta ? quantum[63-8*offset[2:0]-:8] : 8'd0;
      end
    end
endmodule

`resetall
