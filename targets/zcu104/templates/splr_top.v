// An SPLR-ELM that learns on the chip: {{ units }} {{ hidden }} hidden units, {{ classes }} classes, {{ cycles }} cycles a frame.
module splr_top (
    (* X_INTERFACE_INFO = "xilinx.com:signal:clock:1.0 aclk CLK",
       X_INTERFACE_PARAMETER = "ASSOCIATED_BUSIF s_axi:s_axis_frames:s_axis_labels:m_axis_results, ASSOCIATED_RESET aresetn" *)
    input  wire         aclk,
    (* X_INTERFACE_INFO = "xilinx.com:signal:reset:1.0 aresetn RST",
       X_INTERFACE_PARAMETER = "POLARITY ACTIVE_LOW" *)
    input  wire         aresetn,

    input  wire [11:0]  s_axi_awaddr,
    input  wire         s_axi_awvalid,
    output wire         s_axi_awready,
    input  wire [31:0]  s_axi_wdata,
    input  wire [3:0]   s_axi_wstrb,
    input  wire         s_axi_wvalid,
    output wire         s_axi_wready,
    output wire [1:0]   s_axi_bresp,
    output wire         s_axi_bvalid,
    input  wire         s_axi_bready,
    input  wire [11:0]  s_axi_araddr,
    input  wire         s_axi_arvalid,
    output wire         s_axi_arready,
    output wire [31:0]  s_axi_rdata,
    output wire [1:0]   s_axi_rresp,
    output wire         s_axi_rvalid,
    input  wire         s_axi_rready,

    input  wire [127:0] s_axis_frames_tdata,
    input  wire         s_axis_frames_tlast,
    input  wire         s_axis_frames_tvalid,
    output wire         s_axis_frames_tready,

    input  wire [31:0]  s_axis_labels_tdata,
    input  wire         s_axis_labels_tvalid,
    output wire         s_axis_labels_tready,

    output wire [31:0]  m_axis_results_tdata,
    output wire [3:0]   m_axis_results_tkeep,
    output wire         m_axis_results_tlast,
    output wire         m_axis_results_tvalid,
    input  wire         m_axis_results_tready
);
    localparam UNITS = {{ units }}, CLASSES = {{ classes }}, CLASS_BITS = $clog2(CLASSES);
    localparam INPUT_BITS = {{ input_bits }}, BITS = {{ bits }}, SHIFT = {{ shift }};

    wire resets_streams, is_learning, takes_frame;
    wire reset = !aresetn;
    wire stream_reset = reset || resets_streams;

    wire [127:0] beat;
    wire beat_is_last, beat_valid, beat_ready;
    splr_fifo #(.WIDTH(129), .DEPTH_BITS(6)) frames (
        .clk(aclk), .reset(stream_reset),
        .in_data({s_axis_frames_tlast, s_axis_frames_tdata}),
        .push(s_axis_frames_tvalid && s_axis_frames_tready), .has_room(s_axis_frames_tready),
        .out_data({beat_is_last, beat}), .out_valid(beat_valid), .out_ready(beat_ready)
    );

    // A label that is no class means: answer this frame, and do not learn from it.
    wire [CLASS_BITS-1:0] label;
    wire label_is_class, label_valid;
    splr_fifo #(.WIDTH(CLASS_BITS + 1), .DEPTH_BITS(5)) labels (
        .clk(aclk), .reset(stream_reset),
        .in_data({s_axis_labels_tdata < CLASSES, s_axis_labels_tdata[CLASS_BITS-1:0]}),
        .push(s_axis_labels_tvalid && s_axis_labels_tready), .has_room(s_axis_labels_tready),
        .out_data({label_is_class, label}), .out_valid(label_valid),
        .out_ready(takes_frame && is_learning)
    );

    wire [16*INPUT_BITS-1:0] pixels;
    {%- set final_beat = "final_beat" if hidden == "dense" else "unused_final_beat" %}
    wire {{ final_beat }}, pixels_valid, pixels_ready, ends_batch, is_short;
    splr_framer #(.BEATS({{ beats }}), .INPUT_BITS(INPUT_BITS){{ ", .MARKED(1)" if marked }}) framer (
        .clk(aclk), .reset(stream_reset),
        .in_data(beat), .in_last(beat_is_last), .in_valid(beat_valid), .in_ready(beat_ready),
        .pixels(pixels), .final_beat({{ final_beat }}),
        .out_valid(pixels_valid), .out_ready(pixels_ready),
        .ends_batch(ends_batch), .is_short(is_short)
    );

    wire [UNITS-1:0] bits;
    wire bits_valid;
    splr_{{ hidden }} #(
        .INPUT_BITS(INPUT_BITS)
        {%- for name, value in layer.items() %},
        .{{ name }}({{ value }})
        {%- endfor %}
    ) hidden (
        .clk(aclk), .reset(stream_reset),
        .pixels(pixels), {% if hidden == "dense" %}.final_beat(final_beat), {% endif -%}
        .in_valid(pixels_valid), .in_ready(pixels_ready),
        .bits(bits), .out_valid(bits_valid), .taken(takes_frame)
    );

    wire [31:0] result, learned, peeked;
    wire [BITS-1:0] new_weight;
    wire [BITS+SHIFT-1:0] new_average;
    wire result_is_last, result_valid, results_have_room, updated, mistaken;
    wire request, wants_clear, wants_peek, wants_poke, wants_weight, done;
    wire learns = is_learning && label_is_class && !is_short;
    splr_readout #(
        .UNITS(UNITS), .CLASSES(CLASSES), .BITS(BITS), .SHIFT(SHIFT)
        {%- for name, value in readout.items() %},
        .{{ name }}({{ value }})
        {%- endfor %}
    ) readout (
        .clk(aclk), .reset(reset),
        .bits(bits), .frame_learns(learns), .frame_label(label),
        .frame_is_short(is_short), .frame_ends_batch(ends_batch),
        .frame_valid(bits_valid && results_have_room && (label_valid || !is_learning)),
        .takes_frame(takes_frame),
        .result(result), .result_is_last(result_is_last), .result_valid(result_valid),
        .updated(updated), .mistaken(mistaken), .learned(learned),
        .request(request), .wants_clear(wants_clear), .wants_peek(wants_peek),
        .wants_poke(wants_poke), .wants_weight(wants_weight),
        .new_weight(new_weight), .new_average(new_average), .peeked(peeked), .done(done)
    );

    // A frame starts only if all of its result fits, so a full stream never blocks a register.
    assign m_axis_results_tkeep = 4'hF;
    splr_fifo #(.WIDTH(33), .DEPTH_BITS($clog2(CLASSES + 1) + 2), .SPARE(CLASSES + 1)) results (
        .clk(aclk), .reset(stream_reset),
        .in_data({result_is_last, result}), .push(result_valid), .has_room(results_have_room),
        .out_data({m_axis_results_tlast, m_axis_results_tdata}),
        .out_valid(m_axis_results_tvalid), .out_ready(m_axis_results_tready)
    );

    splr_control #(.IDENTITY(32'h{{ "%08x" % identity }}), .BITS(BITS), .SHIFT(SHIFT)) control (
        .clk(aclk), .reset(reset),
        .awaddr(s_axi_awaddr), .awvalid(s_axi_awvalid), .awready(s_axi_awready),
        .wdata(s_axi_wdata), .wstrb(s_axi_wstrb), .wvalid(s_axi_wvalid), .wready(s_axi_wready),
        .bresp(s_axi_bresp), .bvalid(s_axi_bvalid), .bready(s_axi_bready),
        .araddr(s_axi_araddr), .arvalid(s_axi_arvalid), .arready(s_axi_arready),
        .rdata(s_axi_rdata), .rresp(s_axi_rresp), .rvalid(s_axi_rvalid), .rready(s_axi_rready),
        .is_learning(is_learning), .resets_streams(resets_streams), .learned(learned),
        .took_frame(takes_frame), .took_label(takes_frame && learns),
        .took_short(takes_frame && is_short), .updated(updated), .mistaken(mistaken),
        .request(request), .wants_clear(wants_clear), .wants_peek(wants_peek),
        .wants_poke(wants_poke), .wants_weight(wants_weight),
        .new_weight(new_weight), .new_average(new_average), .peeked(peeked), .done(done)
    );
endmodule
