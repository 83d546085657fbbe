`timescale 1ns / 1ps
`default_nettype none

// 32-bit AXI4-Lite registers. The first SETTINGS words are written and read back, and the next
// STATUSES words are read-only. Any other access answers SLVERR. Every output is a register, as AMBA
// demands: a ready rises one clock after its valid.
module kf_axil_registers #(
    parameter SETTINGS = 4,
    parameter STATUSES = 1
) (
    input  wire                   aclk,
    input  wire                   aresetn,
    input  wire [11:0]            s_axil_awaddr,
    input  wire                   s_axil_awvalid,
    output reg                    s_axil_awready,
    input  wire [31:0]            s_axil_wdata,
    input  wire [3:0]             s_axil_wstrb,
    input  wire                   s_axil_wvalid,
    output wire                   s_axil_wready,
    output reg  [1:0]             s_axil_bresp,
    output reg                    s_axil_bvalid,
    input  wire                   s_axil_bready,
    input  wire [11:0]            s_axil_araddr,
    input  wire                   s_axil_arvalid,
    output reg                    s_axil_arready,
    output reg  [31:0]            s_axil_rdata,
    output reg  [1:0]             s_axil_rresp,
    output reg                    s_axil_rvalid,
    input  wire                   s_axil_rready,
    output reg  [32*SETTINGS-1:0] settings,
    output reg  [SETTINGS-1:0]    written,  // high for one cycle after a write to that word
    input  wire [32*STATUSES-1:0] statuses
);
  localparam [1:0] OKAY = 2'b00, SLVERR = 2'b10;

  wire [31:0] write_index = {20'd0, s_axil_awaddr} >> 2;
  wire [31:0] read_index = {20'd0, s_axil_araddr} >> 2;
  wire write = s_axil_awready, read = s_axil_arready;
  // Nothing changes otherwise, and simulators are faster if they need not find that out.
  wire busy = !aresetn || s_axil_awvalid || s_axil_arvalid || s_axil_bvalid || s_axil_rvalid;
  integer word, lane;

  assign s_axil_wready = s_axil_awready;

  always @(posedge aclk)
    if (busy) begin
      s_axil_awready <= aresetn && s_axil_awvalid && s_axil_wvalid && !write && !s_axil_bvalid;
      s_axil_arready <= aresetn && s_axil_arvalid && !read && !s_axil_rvalid;
      written <= 0;
      s_axil_bvalid <= aresetn && (write || s_axil_bvalid && !s_axil_bready);
      s_axil_rvalid <= aresetn && (read || s_axil_rvalid && !s_axil_rready);
      if (!aresetn) settings <= 0;
      else if (write) begin
        s_axil_bresp <= write_index < SETTINGS ? OKAY : SLVERR;
        for (word = 0; word < SETTINGS; word = word + 1)
          if (write_index == word) begin
            written[word] <= 1'b1;
            for (lane = 0; lane < 4; lane = lane + 1)
              if (s_axil_wstrb[lane]) settings[32*word+8*lane+:8] <= s_axil_wdata[8*lane+:8];
          end
      end
      if (read) begin
        s_axil_rresp <= read_index < SETTINGS + STATUSES ? OKAY : SLVERR;
        s_axil_rdata <= 0;
        for (word = 0; word < SETTINGS; word = word + 1)
          if (read_index == word) s_axil_rdata <= settings[32*word+:32];
        for (word = 0; word < STATUSES; word = word + 1)
          if (read_index == SETTINGS + word) s_axil_rdata <= statuses[32*word+:32];
      end
    end
endmodule

`resetall
