`timescale 1ns / 1ps
`default_nettype none

// A direct digital synthesiser: a 32-bit phase, a table of 1024 sines and a gain. It gives float32
// values of full scale 1, from phase zero on. Latency 3: look up, multiply, convert.
module kf_dds (
    input  wire        aclk,
    input  wire        aresetn,
    input  wire [31:0] increment,  // 2^32 is a whole period for each value
    input  wire [15:0] amplitude,  // 2^15 is full scale, and more counts as that
    input  wire        enable,     // start a value on this edge, unless the output is stalled
    output wire [31:0] m_axis_tdata,
    output wire        m_axis_tvalid,
    input  wire        m_axis_tready
);
  localparam real PI = 3.141592653589793;

  reg signed [15:0] sines[0:1023];
  integer place;

  /* verilator lint_off WIDTHTRUNC */  // every sine fits 16 bits
  initial
    for (place = 0; place < 1024; place = place + 1)
      sines[place] = $rtoi($floor(32767.0 * $sin(PI * place / 512.0) + 0.5));
  /* verilator lint_on WIDTHTRUNC */

  reg [31:0] phase;
  reg signed [15:0] sine, scaled;
  reg sine_valid, scaled_valid;
  wire moves;
  wire [15:0] product;
  wire [14:0] unused_fraction;

  assign {product, unused_fraction} = sine * $signed({1'b0, amplitude[15] ? 16'h8000 : amplitude});

  always @(posedge aclk)
    if (!aresetn) {phase, sine_valid, scaled_valid} <= 0;
    else if (moves && (enable || sine_valid || scaled_valid)) begin
      {scaled_valid, sine_valid} <= {sine_valid, enable};
      if (enable) phase <= phase + increment;
      sine   <= sines[phase[31:22]];
      scaled <= product;
    end

  kf_fixed_to_float convert (
      .aclk(aclk), .aresetn(aresetn),
      .s_axis_tdata(scaled), .s_axis_tvalid(scaled_valid), .s_axis_tready(moves),
      .m_axis_tdata(m_axis_tdata), .m_axis_tvalid(m_axis_tvalid), .m_axis_tready(m_axis_tready));
endmodule

`resetall
