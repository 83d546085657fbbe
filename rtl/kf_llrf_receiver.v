`timescale 1ns / 1ps
`default_nettype none

// The LLRF's end of kf_llrf_transmitter's line. It toggles READY, first on the edge that ends the
// reset, and latches the offsets one edge after a word's last bit. A word with bad parity leaves them
// as they were. So does a lost start bit: what follows the next high bit then has odd parity.
module kf_llrf_receiver (
    input  wire        aclk,             // the bit clock
    input  wire        aresetn,
    input  wire [19:0] cycles_per_word,  // from one toggle to the next; at least 27
    output reg         ready_toggle,
    input  wire        line,
    output reg  [23:0] offsets,          // {amplitude, phase}
    output wire        complete,         // a word is judged on this edge
    output wire        parity_error      // and it is bad
);
  reg [19:0] until_toggle;
  reg [25:0] shifter;

  // The start bit marks the word's end by reaching the top.
  assign complete = shifter[25];
  assign parity_error = complete && ^shifter[24:0];
  wire [23:0] next_offsets = complete && !parity_error ? shifter[24:1] : offsets;

  always @(posedge aclk)
    if (!aresetn) {ready_toggle, until_toggle, shifter, offsets} <= 0;
    else begin
      if (until_toggle == 0) ready_toggle <= !ready_toggle;
      until_toggle <= (until_toggle == 0 ? cycles_per_word : until_toggle) - 1'b1;
      shifter <= {complete ? 25'd0 : shifter[24:0], line};
      offsets <= next_offsets;
    end
endmodule

`resetall
