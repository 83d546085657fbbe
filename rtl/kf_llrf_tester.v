`timescale 1ns / 1ps
`default_nettype none

// The stand-alone tester of the LLRF's modulation input (Scomparin 2025, figure 6.7): a synthesiser
// each for amplitude and phase, the transmitter, and a receiver that listens to the line.
module kf_llrf_tester (
    input  wire         aclk,
    input  wire         aresetn,  // hold it for 6 cycles of the slower clock
    input  wire [11:0]  s_axil_awaddr,
    input  wire         s_axil_awvalid,
    output wire         s_axil_awready,
    input  wire [31:0]  s_axil_wdata,
    input  wire [3:0]   s_axil_wstrb,
    input  wire         s_axil_wvalid,
    output wire         s_axil_wready,
    output wire [1:0]   s_axil_bresp,
    output wire         s_axil_bvalid,
    input  wire         s_axil_bready,
    input  wire [11:0]  s_axil_araddr,
    input  wire         s_axil_arvalid,
    output wire         s_axil_arready,
    output wire [31:0]  s_axil_rdata,
    output wire [1:0]   s_axil_rresp,
    output wire         s_axil_rvalid,
    input  wire         s_axil_rready,
    input  wire         bit_clk,
    input  wire         ready_toggle,
    output wire         line
);
  // The byte address is four times the index. The statuses come from the bit clock: read one until
  // two readings agree.
  localparam REG_RUN = 0;                  // 1 to send
  localparam REG_LOOPBACK_CYCLES = 1;      // bit clocks a word with our own READY; 0 for the LLRF's
  localparam REG_AMPLITUDE_INCREMENT = 2;  // 2^32 is a whole period for each word
  localparam REG_AMPLITUDE_PEAK = 3;       // 2^15 is full scale
  localparam REG_PHASE_INCREMENT = 4;      // likewise
  localparam REG_PHASE_PEAK = 5;           // likewise
  localparam SETTINGS = 6;
  localparam REG_OFFSETS = 6;              // the last good word's {amplitude, phase}
  localparam REG_WORDS = 7;                // words heard
  localparam REG_PARITY_ERRORS = 8;        // the bad ones among them
  localparam REG_SATURATIONS = 9;          // words that were clipped
  localparam STATUSES = 4;

  /* verilator lint_off UNUSEDSIGNAL */  // most registers have spare bits
  wire [32*SETTINGS-1:0] settings;
  /* verilator lint_on UNUSEDSIGNAL */
  wire [SETTINGS-1:0] unused_written;
  wire [32*(SETTINGS+STATUSES)-1:32*SETTINGS] statuses;

  kf_axil_registers #(.SETTINGS(SETTINGS), .STATUSES(STATUSES)) registers (
      .aclk(aclk), .aresetn(aresetn),
      .s_axil_awaddr(s_axil_awaddr), .s_axil_awvalid(s_axil_awvalid),
      .s_axil_awready(s_axil_awready), .s_axil_wdata(s_axil_wdata), .s_axil_wstrb(s_axil_wstrb),
      .s_axil_wvalid(s_axil_wvalid), .s_axil_wready(s_axil_wready), .s_axil_bresp(s_axil_bresp),
      .s_axil_bvalid(s_axil_bvalid), .s_axil_bready(s_axil_bready), .s_axil_araddr(s_axil_araddr),
      .s_axil_arvalid(s_axil_arvalid), .s_axil_arready(s_axil_arready),
      .s_axil_rdata(s_axil_rdata), .s_axil_rresp(s_axil_rresp), .s_axil_rvalid(s_axil_rvalid),
      .s_axil_rready(s_axil_rready), .settings(settings), .written(unused_written),
      .statuses(statuses));

  wire [63:0] values;
  wire [19:0] loopback_cycles = settings[32*REG_LOOPBACK_CYCLES+:20];
  wire [1:0] unused_pins;
  wire valid, ready, unused_valid, saturated, bit_resetn, loopback, own_toggle, heard, parity_error;

  kf_dds amplitude_dds (
      .aclk(aclk), .aresetn(aresetn), .increment(settings[32*REG_AMPLITUDE_INCREMENT+:32]),
      .amplitude(settings[32*REG_AMPLITUDE_PEAK+:16]), .enable(settings[32*REG_RUN]),
      .m_axis_tdata(values[31:0]), .m_axis_tvalid(valid), .m_axis_tready(ready));

  kf_dds phase_dds (
      .aclk(aclk), .aresetn(aresetn), .increment(settings[32*REG_PHASE_INCREMENT+:32]),
      .amplitude(settings[32*REG_PHASE_PEAK+:16]), .enable(settings[32*REG_RUN]),
      .m_axis_tdata(values[63:32]), .m_axis_tvalid(unused_valid), .m_axis_tready(ready));

  kf_synchronizer #(.WIDTH(2)) to_bit_clock (
      .clk(bit_clk), .foreign({aresetn, loopback_cycles != 0}), .settled({bit_resetn, loopback}));

  // In loopback the receiver starts afresh, so that its first period is already the right one.
  reg loopback_before;
  always @(posedge bit_clk) loopback_before <= loopback;

  kf_llrf_path #(.ACTIONS(2)) path (
      .aclk(aclk), .aresetn(aresetn), .s_axis_tdata(values), .s_axis_tvalid(valid),
      .s_axis_tready(ready), .saturated(saturated), .actuator_clk(bit_clk),
      .actuator_resetn(bit_resetn), .frame(loopback ? own_toggle : ready_toggle),
      .pins({unused_pins, line}));

  kf_llrf_receiver receiver (
      .aclk(bit_clk), .aresetn(bit_resetn && loopback == loopback_before),
      .cycles_per_word(loopback_cycles), .ready_toggle(own_toggle), .line(line),
      .offsets(statuses[32*REG_OFFSETS+:24]), .complete(heard), .parity_error(parity_error));

  assign statuses[32*REG_OFFSETS+24+:8] = 0;

  kf_event_counter
      words (.clk(bit_clk), .resetn(bit_resetn), .happened(heard),
             .count(statuses[32*REG_WORDS+:32])),
      errors (.clk(bit_clk), .resetn(bit_resetn), .happened(parity_error),
              .count(statuses[32*REG_PARITY_ERRORS+:32])),
      saturations (.clk(aclk), .resetn(aresetn), .happened(saturated),
                   .count(statuses[32*REG_SATURATIONS+:32]));
endmodule

`resetall
