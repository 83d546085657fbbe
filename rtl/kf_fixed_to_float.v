`timescale 1ns / 1ps
`default_nettype none

// Signed fixed point to IEEE 754 single precision, rounded to nearest even. Latency 1.
module kf_fixed_to_float #(
    parameter WIDTH = 16,         // 2 to 63
    parameter FRACTION_BITS = 15  // 0 to 63
) (
    input  wire             aclk,
    input  wire             aresetn,
    input  wire [WIDTH-1:0] s_axis_tdata,
    input  wire             s_axis_tvalid,
    output wire             s_axis_tready,
    output reg  [31:0]      m_axis_tdata,
    output reg              m_axis_tvalid,
    input  wire             m_axis_tready
);
  localparam [31:0] TOP_EXPONENT = 127 + 63 - FRACTION_BITS;

  function [31:0] to_float(input [WIDTH-1:0] fixed);
    reg [63:0] magnitude;
    reg [7:0] exponent;
    reg round_up;
    integer shift;
    begin
      magnitude = {{(64 - WIDTH) {1'b0}}, fixed[WIDTH-1] ? -fixed : fixed};
      exponent  = TOP_EXPONENT[7:0];
      for (shift = 32; shift > 0; shift = shift / 2)
        if (magnitude >> (64 - shift) == 0) begin
          magnitude = magnitude << shift;
          exponent  = exponent - shift[7:0];
        end
      round_up = magnitude[39] && (magnitude[40] || magnitude[38:0] != 0);
      // A carry out of the mantissa raises the exponent, which is the right result.
      to_float = magnitude[63] ?
          {fixed[WIDTH-1], {exponent, magnitude[62:40]} + {30'd0, round_up}} : 32'd0;
    end
  endfunction

  assign s_axis_tready = !m_axis_tvalid || m_axis_tready;

  always @(posedge aclk)
    if (!aresetn) m_axis_tvalid <= 1'b0;
    else if (s_axis_tready) begin
      m_axis_tvalid <= s_axis_tvalid;
      if (s_axis_tvalid) m_axis_tdata <= to_float(s_axis_tdata);
    end
endmodule

`resetall
