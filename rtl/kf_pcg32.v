`timescale 1ns / 1ps
`default_nettype none

// O'Neill's PCG32 (XSH-RR, 64 bits of state): one draw every two cycles. It starts at `load`, and
// advances only when a draw is taken, so the sequence does not depend on the consumer's timing.
module kf_pcg32 (
    input  wire        aclk,
    input  wire        aresetn,
    input  wire        load,       // pulse: restart from seed_state
    input  wire [63:0] seed_state,
    input  wire [63:0] increment,  // odd; selects the stream
    output reg  [31:0] m_axis_tdata,
    output reg         m_axis_tvalid,
    input  wire        m_axis_tready
);
  localparam [63:0] MULTIPLIER = 64'd6364136223846793005;

  reg [63:0] state, product;
  reg running;

  function [31:0] permute(input [63:27] high);
    reg [31:0] mixed;
    begin
      mixed   = high[58:27] ^ {13'd0, high[63:45]};
      permute = mixed >> high[63:59] | mixed << (5'd0 - high[63:59]);
    end
  endfunction

  always @(posedge aclk)
    if (!aresetn || load) begin
      state <= seed_state;
      running <= aresetn;
      m_axis_tvalid <= 1'b0;
    end else if (m_axis_tvalid) begin
      if (m_axis_tready) begin
        state <= product + increment;
        m_axis_tvalid <= 1'b0;
      end
    end else if (running) begin
      product <= state * MULTIPLIER;
      m_axis_tdata <= permute(state[63:27]);
      m_axis_tvalid <= 1'b1;
    end
endmodule

`resetall
