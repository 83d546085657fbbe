`timescale 1ns / 1ps
`default_nettype none

// FIFO between two clocks. Each pointer crosses in Gray code, so a synchroniser that catches it
// changing reads the old or the new count, and both are safe.
//
// A word is readable on read edge SYNC_STAGES + 1 after its write edge, and its place is writable
// on write edge SYNC_STAGES + 1 after its read edge.
//
// Hold both resets low together for SYNC_STAGES + 1 cycles of the slower clock. Constrain each
// pointer's path into its synchroniser to one period of the sending clock.
module kf_axis_async_fifo #(
    parameter WIDTH = 32,
    parameter DEPTH = 16,         // a power of two from 2
    parameter SYNC_STAGES = 2,
    parameter DROP_WHEN_FULL = 0  // 1: always ready, and a word that finds no place is lost
) (
    input  wire                   s_aclk,
    input  wire                   s_aresetn,
    input  wire [WIDTH-1:0]       s_axis_tdata,
    input  wire                   s_axis_tvalid,
    output wire                   s_axis_tready,
    output wire [$clog2(DEPTH):0] fill,      // places that the writer knows to be taken
    output wire                   overflow,  // the word offered now is being dropped
    input  wire                   m_aclk,
    input  wire                   m_aresetn,
    output wire [WIDTH-1:0]       m_axis_tdata,
    output wire                   m_axis_tvalid,
    input  wire                   m_axis_tready
);
  localparam BITS = $clog2(DEPTH);

  generate
    if (DEPTH < 2 || DEPTH != 1 << BITS) begin : refuse
      kf_axis_async_fifo_DEPTH_must_be_a_power_of_two_from_2 stop ();
    end
  endgenerate

  reg [WIDTH-1:0] memory[0:DEPTH-1];
  reg [BITS:0] written, written_gray, taken, taken_gray;
  wire [BITS:0] written_gray_seen, taken_gray_seen, taken_seen;

  kf_synchronizer #(.WIDTH(BITS + 1), .STAGES(SYNC_STAGES)) to_reader (
      .clk(m_aclk), .foreign(written_gray), .settled(written_gray_seen));
  kf_synchronizer #(.WIDTH(BITS + 1), .STAGES(SYNC_STAGES)) to_writer (
      .clk(s_aclk), .foreign(taken_gray), .settled(taken_gray_seen));

  genvar position;
  generate
    for (position = 0; position <= BITS; position = position + 1) begin : from_gray
      assign taken_seen[position] = ^taken_gray_seen[BITS:position];
    end
  endgenerate

  assign fill = written - taken_seen;
  wire full = fill[BITS];
  wire write = s_axis_tvalid && !full;
  wire read = m_axis_tvalid && m_axis_tready;
  wire [BITS:0] next_written = written + 1'b1;
  wire [BITS:0] next_taken = taken + 1'b1;

  assign s_axis_tready = DROP_WHEN_FULL != 0 || !full;
  assign overflow = DROP_WHEN_FULL != 0 && s_axis_tvalid && full;
  assign m_axis_tvalid = taken_gray != written_gray_seen;
  assign m_axis_tdata = memory[taken[BITS-1:0]];

  always @(posedge s_aclk)
    if (!s_aresetn) begin
      written <= 0;
      written_gray <= 0;
    end else if (write) begin
      memory[written[BITS-1:0]] <= s_axis_tdata;
      written <= next_written;
      written_gray <= next_written ^ (next_written >> 1);
    end

  always @(posedge m_aclk)
    if (!m_aresetn) begin
      taken <= 0;
      taken_gray <= 0;
    end else if (read) begin
      taken <= next_taken;
      taken_gray <= next_taken ^ (next_taken >> 1);
    end
endmodule

`resetall
