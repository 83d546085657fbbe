`timescale 1ns / 1ps
`default_nettype none

// ADC code to sample: float32((code - offset_code) * gain_q16 / 2^27), so that a gain of 1 maps the
// ADC's range to +-1. Latency 3: subtract, multiply, convert.
module kf_gain_offset (
    input  wire               aclk,
    input  wire               aresetn,
    input  wire signed [15:0] offset_code,
    input  wire signed [31:0] gain_q16,
    input  wire        [11:0] s_axis_tdata,
    input  wire               s_axis_tvalid,
    output wire               s_axis_tready,
    output wire        [31:0] m_axis_tdata,
    output wire               m_axis_tvalid,
    input  wire               m_axis_tready
);
  reg signed [16:0] centred;
  reg signed [48:0] product;
  reg centred_valid, product_valid;

  always @(posedge aclk)
    if (!aresetn) {product_valid, centred_valid} <= 2'b00;
    else if (s_axis_tready) begin
      {product_valid, centred_valid} <= {centred_valid, s_axis_tvalid};
      if (s_axis_tvalid) centred <= {5'd0, s_axis_tdata} - {offset_code[15], offset_code};
      if (centred_valid) product <= centred * gain_q16;
    end

  kf_fixed_to_float #(.WIDTH(49), .FRACTION_BITS(27)) convert (
      .aclk(aclk), .aresetn(aresetn),
      .s_axis_tdata(product), .s_axis_tvalid(product_valid), .s_axis_tready(s_axis_tready),
      .m_axis_tdata(m_axis_tdata), .m_axis_tvalid(m_axis_tvalid), .m_axis_tready(m_axis_tready));
endmodule

`resetall
