`timescale 1ns / 1ps
`default_nettype none

// Synchronous FIFO. A word written at edge e can be read at e + 1, and a place freed at e can be
// written at e + 1: neither valid nor ready depends on the other side's signals.
module kf_axis_fifo #(
    parameter WIDTH = 32,
    parameter DEPTH = 16,         // any number of words from 1
    parameter DROP_WHEN_FULL = 0  // 1: always ready, and a word that finds no place is lost
) (
    input  wire                         aclk,
    input  wire                         aresetn,
    input  wire [WIDTH-1:0]             s_axis_tdata,
    input  wire                         s_axis_tvalid,
    output wire                         s_axis_tready,
    output wire [WIDTH-1:0]             m_axis_tdata,
    output wire                         m_axis_tvalid,
    input  wire                         m_axis_tready,
    output reg  [$clog2(DEPTH + 1)-1:0] fill,
    output wire                         overflow  // the word offered now is being dropped
);
  localparam ADDRESS_BITS = DEPTH > 1 ? $clog2(DEPTH) : 1;
  localparam [31:0] PLACES = DEPTH;
  localparam [31:0] LAST = DEPTH - 1;

  reg [WIDTH-1:0] memory[0:DEPTH-1];
  reg [ADDRESS_BITS-1:0] write_address, read_address;

  wire full = fill == PLACES[$clog2(DEPTH+1)-1:0];
  wire write = s_axis_tvalid && !full;
  wire read = m_axis_tvalid && m_axis_tready;

  assign s_axis_tready = DROP_WHEN_FULL != 0 || !full;
  assign overflow = DROP_WHEN_FULL != 0 && s_axis_tvalid && full;
  assign m_axis_tvalid = fill != 0;
  assign m_axis_tdata = memory[read_address];

  // Nothing changes otherwise, and simulators are faster if they need not find that out.
  wire busy = !aresetn || write || read;

  always @(posedge aclk)
    if (busy) begin
      if (write) begin
        memory[write_address] <= s_axis_tdata;
        write_address <= write_address == LAST[ADDRESS_BITS-1:0] ? 0 : write_address + 1'b1;
      end
      if (read) read_address <= read_address == LAST[ADDRESS_BITS-1:0] ? 0 : read_address + 1'b1;
      if (write != read) fill <= write ? fill + 1'b1 : fill - 1'b1;
      if (!aresetn) begin
        write_address <= 0;
        read_address <= 0;
        fill <= 0;
      end
    end
endmodule

`resetall
