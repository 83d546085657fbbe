`timescale 1ns / 1ps
`default_nettype none

// Starts and stops the AI Engine's input (Scomparin 2025, section 4.3.5). Once armed it discards
// samples until the trigger, then passes `samples` of them. TLAST on the last one ends the kernels,
// which then pick up new weights. Latency 1.
module kf_aie_gate (
    input  wire        aclk,
    input  wire        aresetn,
    input  wire        arm,          // pulse: get ready for one episode
    input  wire        stop,         // pulse: make the next sample the last
    input  wire        use_trigger,  // 0: open as soon as armed
    input  wire [31:0] samples,      // 0: pass samples until stopped
    input  wire        trigger,      // a sample accepted on the trigger's edge passes
    output wire        is_open,
    input  wire [31:0] s_axis_tdata,
    input  wire        s_axis_tvalid,
    output wire        s_axis_tready,
    output reg  [31:0] m_axis_tdata,
    output reg         m_axis_tlast,
    output reg         m_axis_tvalid,
    input  wire        m_axis_tready
);
  reg armed, opened, stopping;
  reg [31:0] step;

  assign is_open = opened || armed && (trigger || !use_trigger);
  assign s_axis_tready = !m_axis_tvalid || m_axis_tready;

  wire pass = is_open && s_axis_tvalid && s_axis_tready;
  wire [31:0] next_step = step + 1'b1;
  wire last = stopping || samples != 0 && next_step == samples;
  // Nothing changes otherwise, and simulators are faster if they need not find that out.
  wire busy = !aresetn || arm || stop || armed || pass || m_axis_tvalid;

  always @(posedge aclk)
    if (busy) begin
      if (s_axis_tready) m_axis_tvalid <= pass;
      if (is_open || stop) armed <= 1'b0;
      if (stop) stopping <= 1'b1;
      opened <= is_open && !(pass && last);
      if (pass) begin
        m_axis_tdata <= s_axis_tdata;
        m_axis_tlast <= last;
        step <= next_step;
      end
      if (arm || !aresetn) begin
        {armed, opened, stopping} <= {aresetn, 2'b00};
        step <= 0;
      end
      if (!aresetn) m_axis_tvalid <= 1'b0;
    end
endmodule

`resetall
