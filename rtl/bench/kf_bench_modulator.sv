`timescale 1fs / 1fs
`default_nettype none

// kf_modulator as the controller. Only its ports are used, so a user's module can replace it.
module kf_bench_modulator #(
    parameter POINT = 0
) (
    input  wire         aclk,
    input  wire         aresetn,
    input  wire [31:0]  sample,
    input  wire         sample_valid,
    output wire         sample_ready,
    output wire [127:0] record,
    output wire         record_valid,
    input  wire         record_ready
);
  /* verilator public_flat_rw_on */
  logic [11:0] s_axil_awaddr = 0, s_axil_araddr = 0;
  logic [31:0] s_axil_wdata = 0;
  logic s_axil_awvalid = 0, s_axil_wvalid = 0, s_axil_arvalid = 0;
  wire s_axil_awready, s_axil_wready, s_axil_bvalid;
  wire [1:0] s_axil_bresp;
  wire [31:0] s_axil_rdata;
  /* verilator public_off */

  kf_modulator #(.DELAY_BITS(`KF_DELAY_BITS)) modulator (
      .*, .s_axil_wstrb(4'hf), .s_axil_bready(1'b1), .s_axil_rready(1'b1), .s_axil_arready(),
      .s_axil_rresp(), .s_axil_rvalid(), .s_axis_tdata(sample), .s_axis_tvalid(sample_valid),
      .s_axis_tready(sample_ready), .m_axis_tdata(record), .m_axis_tvalid(record_valid),
      .m_axis_tready(record_ready));

  logic [63:0] samples_per_action[0:0];
  logic [31:0] seen = 0;
  wire takes = sample_valid && sample_ready, yields = seen + 1 == samples_per_action[0];

  always @(posedge aclk)
    if (kf_bench.loading) begin
      $readmemh($sformatf("%0s/modulator", kf_bench.folder), samples_per_action);
      seen <= 0;
    end else if (takes) seen <= yields ? 0 : seen + 1;

  kf_bench_tap #(.POINT(POINT)) tap (
      .clk(aclk), .moves(takes), .data(sample), .watched(1'b1), .fate(yields ? 2'd0 : 2'd3),
      .fill(0));
endmodule

`resetall
