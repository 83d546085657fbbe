`timescale 1ns / 1ps
`default_nettype none

// Paces a stream like a source that cannot be interrupted (Scomparin 2025, section 4.4.2). From the
// edge after `start`, every `period_cycles` let `beats` more words through, up to `words` in all, with
// TLAST on the last. Words that were held up catch up. It adds no latency.
module kf_rate_limiter #(
    parameter WIDTH = 32
) (
    input  wire             aclk,
    input  wire             aresetn,
    input  wire             start,          // pulse, while not busy
    input  wire [31:0]      period_cycles,  // from 1
    input  wire [31:0]      beats,          // from 1
    input  wire [31:0]      words,
    output wire             busy,
    output wire             overflow,       // a burst is due before the one before it has gone
    input  wire [WIDTH-1:0] s_axis_tdata,
    input  wire             s_axis_tvalid,
    output wire             s_axis_tready,
    output wire [WIDTH-1:0] m_axis_tdata,
    output wire             m_axis_tlast,
    output wire             m_axis_tvalid,
    input  wire             m_axis_tready
);
  reg [31:0] not_yet_due, owed, until_burst;

  wire starts = start && !busy;
  wire bursts = starts || not_yet_due != 0 && until_burst == 0;
  wire [31:0] to_come = starts ? words : not_yet_due;
  wire [31:0] released = !bursts ? 32'd0 : beats < to_come ? beats : to_come;
  wire [31:0] still_owed = owed - {31'd0, m_axis_tvalid && m_axis_tready};

  assign busy = not_yet_due != 0 || owed != 0;
  assign overflow = bursts && still_owed != 0;
  assign m_axis_tdata = s_axis_tdata;
  assign m_axis_tlast = not_yet_due == 0 && owed == 1;
  assign m_axis_tvalid = s_axis_tvalid && owed != 0;
  assign s_axis_tready = m_axis_tready && owed != 0;

  always @(posedge aclk)
    if (!aresetn) {not_yet_due, owed, until_burst} <= 0;
    else if (starts || busy) begin
      not_yet_due <= to_come - released;
      owed <= still_owed + released;
      until_burst <= (bursts ? period_cycles : until_burst) - 1'b1;
    end
endmodule

`resetall
