`timescale 1ns / 1ps
`default_nettype none

// The arithmetic of the proportional and the delayed feedback (Scomparin 2025, eq. 6.2, 6.3, 6.8 and
// 6.9): low-pass poles, the difference from a baseline, gain, saturation and slew limit.
// kf_modulator counts the cycles of each sample, in which one multiplier serves all six products.
module kf_proportional #(
    parameter DELAY_BITS = 10  // the longest delay is 2^DELAY_BITS actions
) (
    input  wire                aclk,
    input  wire                aresetn,
    input  wire [2:0]          poles,          // 0 to 4
    input  wire [24:0]         low_pass,       // the poles' coefficient; 2^24 passes all
    input  wire [24:0]         high_pass,      // the baseline's
    input  wire [DELAY_BITS:0] delay_actions,  // not 0: the baseline is the level so long ago
    input  wire signed [23:0]  gain_q12,
    input  wire [15:0]         slew,           // the largest step of the action
    input  wire [4:0]          cycle,          // 0 while idle, then 1 and up
    input  wire                due,            // this sample yields an action
    input  wire [15:0]         sample,         // read in cycle 1
    output reg  signed [35:0]  level,          // low-passed, with 20 more bits; final from cycle 10
    output reg  signed [15:0]  action,         // final from cycle 15
    output wire                saturated
);
  // A product is made in an even cycle, and used in the next.
  localparam [4:0] LOAD = 1, BASELINE = 10, GAIN = 12, CLIP = 13, SLEW = 14;

  // The four poles and the baseline form a ring, which turns so that the one at work is lowest.
  reg [5*36-1:0] ring;
  reg [35:0] history[0:(1<<DELAY_BITS)-1];
  reg [35:0] first_level, long_ago;
  reg [DELAY_BITS:0] place;
  reg started, history_full;
  reg signed [38:0] product;  // without its 24 lowest bits
  reg signed [15:0] allowed;

  wire [35:0] loaded = {sample, 20'd0};
  wire [35:0] baseline =
      delay_actions == 0 ? ring[4*36+:36] : history_full ? long_ago : first_level;
  wire [35:0] subtracted = cycle == GAIN ? baseline : ring[35:0];
  wire signed [36:0] difference = {level[35], level} - {subtracted[35], subtracted};
  wire signed [25:0] factor =
      cycle == GAIN ? {{2{gain_q12[23]}}, gain_q12} : {1'b0, cycle == BASELINE ? high_pass : low_pass};
  wire [38:0] next_product;
  wire [23:0] unused_fraction;
  assign {next_product, unused_fraction} = difference * factor;

  wire [35:0] updated = ring[35:0] + product[35:0];
  wire out_of_range = product[38:23] != {16{product[38]}};
  wire signed [17:0] wanted_step = {{2{allowed[15]}}, allowed} - {{2{action[15]}}, action};
  wire signed [17:0] most_step = {2'b00, slew};
  wire wraps = place + 1'b1 >= delay_actions;

  assign saturated = due && cycle == CLIP && out_of_range;

  always @(posedge aclk)
    if (!aresetn) {started, history_full, place, action} <= 0;
    else if (cycle == LOAD) begin
      level <= loaded;
      long_ago <= history[place[DELAY_BITS-1:0]];
      started <= 1'b1;
      // Starting from the first sample avoids a jolt when the loop closes.
      if (!started) {ring, first_level} <= {6{loaded}};
    end else if (cycle != 0) begin
      if (!cycle[0]) product <= next_product;
      else if (cycle < GAIN) begin
        ring <= {updated, ring[5*36-1:36]};
        if (cycle < BASELINE && cycle[3:1] <= poles) level <= updated;
      end
      if (cycle == CLIP) allowed <= out_of_range ? {product[38], {15{!product[38]}}} : product[23:8];
      if (due && cycle == SLEW) begin
        action <= wanted_step > most_step ? action + slew :
            wanted_step < -most_step ? action - slew : allowed;
        history[place[DELAY_BITS-1:0]] <= level;
        place <= wraps ? 0 : place + 1'b1;
        if (wraps) history_full <= 1'b1;
      end
    end
endmodule

`resetall
