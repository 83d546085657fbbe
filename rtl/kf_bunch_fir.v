`timescale 1ns / 1ps
`default_nettype none

// One FIR filter across turns, shared in time by all bunches: a bunch in each clock, and a latency of 4.
// Each bunch has a word of memory with its past samples, its choice of one of four banks of taps, and a gain.
//
//   sample = round(sum of the last `downsampling` codes * mean_factor / 2^16)
//   action = saturate(round(saturate(round(sum of taps * samples / 2^shift)) * gain / 2^14))
//
// An action is held until `downsampling` more turns have passed. Registers, which a reset leaves alone:
//
//   0x00000                    shift, from 1 to 30
//   0x00001                    downsampling, from 1 to 256
//   0x00002                    mean_factor, 2^16 / downsampling rounded down
//   0x00100 + 32 * bank + tap  a tap, signed; tap 0 multiplies the newest sample
//   0x10000 + bunch            its bank in bits 17:16, and its signed gain in bits 15:0
module kf_bunch_fir #(
    parameter integer BUNCHES = 184,  // In a turn, from 2 to 65536.
    parameter integer TAPS = 16       // From 2 to 32.
) (
    input  wire               aclk,
    input  wire               aresetn,
    input  wire               cfg_write,
    input  wire        [19:0] cfg_address,
    input  wire        [31:0] cfg_data,
    input  wire signed [11:0] s_axis_tdata,
    input  wire               s_axis_tvalid,
    input  wire               s_axis_tlast,   // The last bunch of a turn.
    output reg signed  [15:0] m_axis_tdata,
    output reg                m_axis_tvalid,
    output reg                m_axis_tlast
);
  localparam integer BUNCH_BITS = $clog2(BUNCHES);
  localparam integer PAST_BITS = 12 * (TAPS - 1);

  reg [4:0] shift;
  reg [8:0] downsampling;
  reg [16:0] mean_factor;
  reg signed [15:0] taps[0:127];
  reg [17:0] settings[0:BUNCHES-1];

  always @(posedge aclk)
    if (cfg_write) begin
      if (cfg_address == 20'h00000) shift <= cfg_data[4:0];
      if (cfg_address == 20'h00001) downsampling <= cfg_data[8:0];
      if (cfg_address == 20'h00002) mean_factor <= cfg_data[16:0];
      if (cfg_address[19:7] == 13'h0002) taps[cfg_address[6:0]] <= cfg_data[15:0];
      if (cfg_address[19:16] == 4'h1) settings[cfg_address[BUNCH_BITS-1:0]] <= cfg_data[17:0];
    end

  // Memories cannot be cleared at once, so they count as zero until the filter has first run.
  reg [BUNCH_BITS-1:0] bunch;
  reg [8:0] turns_summed;
  reg has_run;
  wire runs = turns_summed + 9'd1 >= downsampling;

  always @(posedge aclk)
    if (!aresetn) {bunch, turns_summed, has_run} <= 0;
    else if (s_axis_tvalid) begin
      bunch <= s_axis_tlast ? {BUNCH_BITS{1'b0}} : bunch + 1'b1;
      if (s_axis_tlast) {turns_summed, has_run} <= runs ? 10'd1 : {turns_summed + 9'd1, has_run};
    end

  // A signal's suffix is the clock, counted from the bunch's entry, after which it is valid.
  reg [3:1] valid, last, running, remembers;
  reg [BUNCH_BITS-1:0] bunch_1, bunch_2, bunch_3;

  always @(posedge aclk) begin
    {m_axis_tvalid, valid} <= aresetn ? {valid, s_axis_tvalid} : 4'b0000;
    {m_axis_tlast, last} <= {last, s_axis_tlast};
    running <= {running[2:1], runs};
    remembers <= {remembers[2:1], has_run};
    {bunch_3, bunch_2, bunch_1} <= {bunch_2, bunch_1, bunch};
  end

  // Clock 1 reads the bunch's memories, and clock 2 writes them back.
  reg [PAST_BITS-1:0] pasts[0:BUNCHES-1];
  reg signed [19:0] sums[0:BUNCHES-1];
  reg [PAST_BITS-1:0] past_1;
  reg signed [19:0] sum_1;
  reg signed [11:0] code_1;
  reg continues_1;
  reg [17:0] setting_1, setting_2;
  reg [12*TAPS-1:0] samples_2;

  wire signed [19:0] sum = (continues_1 ? sum_1 : 20'sd0) + {{8{code_1[11]}}, code_1};
  /* verilator lint_off UNUSEDSIGNAL */
  wire signed [31:0] mean = sum * $signed({1'b0, mean_factor}) + 32'sh8000;
  wire unused = |cfg_data[31:18];
  /* verilator lint_on UNUSEDSIGNAL */
  wire [12*TAPS-1:0] samples = {remembers[1] ? past_1 : {PAST_BITS{1'b0}}, mean[27:16]};

  always @(posedge aclk) begin
    {past_1, sum_1, setting_1} <= {pasts[bunch], sums[bunch], settings[bunch]};
    {code_1, continues_1} <= {s_axis_tdata, turns_summed != 9'd0};
    if (valid[1]) sums[bunch_1] <= sum;
    if (valid[1] && running[1]) pasts[bunch_1] <= samples[PAST_BITS-1:0];
    {samples_2, setting_2} <= {samples, setting_1};
  end

  // Clock 3 filters, and clock 4 scales.
  reg signed [15:0] helds[0:BUNCHES-1];
  reg signed [15:0] held_3, gain_3;
  reg signed [31:0] products, products_3;
  integer tap;

  /* verilator lint_off BLKSEQ */
  always @(posedge aclk) begin
    products = 32'sd0;
    for (tap = 0; tap < TAPS; tap = tap + 1)
      products = products + taps[{setting_2[17:16], tap[4:0]}] * $signed(samples_2[12*tap+:12]);
    {products_3, gain_3, held_3} <= {products, setting_2[15:0], helds[bunch_2]};
  end
  /* verilator lint_on BLKSEQ */

  function automatic signed [15:0] scaled(input signed [31:0] value, input [4:0] bits);
    reg signed [31:0] rounded;
    begin
      rounded = ((value >>> (bits - 5'd1)) + 32'sd1) >>> 1;
      scaled  = rounded > 32'sd32767 ? 16'sh7FFF : rounded < -32'sd32768 ? 16'sh8000 : rounded[15:0];
    end
  endfunction

  wire signed [15:0] action = scaled(scaled(products_3, shift) * gain_3, 5'd14);

  always @(posedge aclk) begin
    if (valid[3] && running[3]) helds[bunch_3] <= action;
    if (valid[3]) m_axis_tdata <= running[3] ? action : remembers[3] ? held_3 : 16'sd0;
  end
endmodule

`resetall
