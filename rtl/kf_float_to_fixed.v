`timescale 1ns / 1ps
`default_nettype none

// IEEE 754 single precision to signed fixed point: floor(x * 2^FRACTION_BITS + 1/2), saturated.
// NaN gives zero, and counts as saturated. So does the lowest code, or a source that clips at full
// scale would be noticed on one side only.
// Latency 1, two places, and a registered ready.
module kf_float_to_fixed #(
    parameter WIDTH = 16,         // 2 to 62
    parameter FRACTION_BITS = 15  // 0 to 63
) (
    input  wire             aclk,
    input  wire             aresetn,
    input  wire [31:0]      s_axis_tdata,
    input  wire             s_axis_tvalid,
    output wire             s_axis_tready,
    output wire [WIDTH-1:0] m_axis_tdata,
    output wire             m_axis_tvalid,
    input  wire             m_axis_tready,
    output wire [1:0]       fill,
    output wire             saturated  // the word accepted now is at full scale or beyond
);
  // From this exponent on, the magnitude is at least 2^WIDTH.
  localparam [31:0] TOO_LARGE = 127 + WIDTH - FRACTION_BITS;
  localparam [WIDTH-1:0] MOST_NEGATIVE = {1'b1, {(WIDTH - 1) {1'b0}}};

  wire negative = s_axis_tdata[31];
  wire [7:0] exponent = s_axis_tdata[30:23];
  wire not_a_number = &exponent && s_axis_tdata[22:0] != 0;

  reg signed [WIDTH+25:0] scaled;  // with 24 bits below the result's last
  reg [WIDTH-1:0] fixed;
  reg out_of_range;

  always @* begin
    scaled = 0;
    fixed = 0;
    out_of_range = s_axis_tvalid;
    if (s_axis_tvalid && !not_a_number) begin
      scaled = {3'b001, s_axis_tdata[22:0], {WIDTH{1'b0}}};
      if (negative) scaled = -scaled;
      scaled = scaled >>> (TOO_LARGE[7:0] - 8'd1 - exponent);
      scaled = scaled + {{(WIDTH + 2) {1'b0}}, 24'h800000};
      out_of_range = exponent >= TOO_LARGE[7:0] ||
          scaled[WIDTH+25:WIDTH+23] != {3{scaled[WIDTH+25]}};
      fixed = !out_of_range ? scaled[WIDTH+23:24] : negative ? MOST_NEGATIVE : ~MOST_NEGATIVE;
    end
  end

  assign saturated = (out_of_range || fixed == MOST_NEGATIVE) && s_axis_tready;

  wire unused_overflow;

  kf_axis_fifo #(.WIDTH(WIDTH), .DEPTH(2)) places (
      .aclk(aclk), .aresetn(aresetn),
      .s_axis_tdata(fixed), .s_axis_tvalid(s_axis_tvalid), .s_axis_tready(s_axis_tready),
      .m_axis_tdata(m_axis_tdata), .m_axis_tvalid(m_axis_tvalid), .m_axis_tready(m_axis_tready),
      .fill(fill), .overflow(unused_overflow));
endmodule

`resetall
