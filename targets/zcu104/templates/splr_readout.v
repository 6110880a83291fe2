// The read-out. It does one job at a time, and each is a pass over the synapses' words.
//
// A frame's pass applies the update that the frame before it earned, and scores with the result.
// So learning is exactly sequential, and every frame takes WORDS + log2(LANES) + CLASSES + 6 cycles.
module splr_readout #(
    parameter UNITS = 4,
    parameter CLASSES = 2,
    parameter LANES = 2,
    parameter BITS = 8,
    parameter SHIFT = 4,
    parameter STEP = 1,
    parameter LIMIT = 127,
    parameter LEAD = 0,
    parameter PERIOD = 64,
    parameter SCORE_BITS = 24,
    parameter CLASS_BITS = $clog2(CLASSES)
) (
    input  wire                  clk,
    input  wire                  reset,
    // A frame is offered only once its label is here, and the results have room.
    input  wire [UNITS-1:0]      bits,
    input  wire                  frame_learns,
    input  wire [CLASS_BITS-1:0] frame_label,
    input  wire                  frame_is_short,
    input  wire                  frame_ends_batch,
    input  wire                  frame_valid,
    output wire                  takes_frame,
    output wire [31:0]           result,
    output wire                  result_is_last,
    output wire                  result_valid,
    output wire                  updated,
    output wire                  mistaken,
    // Counts the frames learned from, this one included.
    input  wire [31:0]           learned,
    // A request stands until it is done. One that asks for nothing else applies the last update.
    input  wire                  request,
    input  wire                  wants_clear,
    input  wire                  wants_peek,
    input  wire                  wants_poke,
    input  wire                  wants_weight,
    input  wire [BITS-1:0]       new_weight,
    input  wire [BITS+SHIFT-1:0] new_average,
    output wire [31:0]           peeked,
    output wire                  done
);
    localparam WORDS = (UNITS + LANES - 1) / LANES;
    localparam WORD_BITS = WORDS > 1 ? $clog2(WORDS) : 1;
    localparam LANE_BITS = LANES > 1 ? $clog2(LANES) : 1;
    localparam LATENCY = 3 + $clog2(LANES);
    localparam [2:0] IDLE = 0, SWEEP = 1, SETTLE = 2, REPORT = 3, FINISH = 4;
    localparam [2:0] FRAME = 0, FLUSH = 1, CLEAR = 2, PEEK = 3, POKE = 4;

    (* max_fanout = 256 *) reg [2:0] state;
    reg [2:0] job;
    reg is_asked, is_blank, learns, is_short, ends_batch, is_updating, is_blending;
    reg [CLASS_BITS-1:0] label, raised, lowered;
    reg [LATENCY-1:0] swept;

    wire is_pending = is_updating || is_blending;
    wire is_single  = job == PEEK || job == POKE;
    wire wants_one  = wants_peek || wants_poke;
    // Weights are read and written only once the last update is in them.
    wire starts_single = !is_blank && request && wants_one && !is_pending;
    wire start      = state == IDLE;
    wire sweeps     = state == SWEEP;
    wire answers    = state == FINISH && job == FRAME;
    assign takes_frame = start && !is_blank && !request && frame_valid;
    assign done        = state == FINISH && is_asked;

    // The cursor goes through the classes of unit 0, then those of unit 1. A command rewinds it.
    wire rewinds = reset || (done && !is_single);
    wire advances = done && wants_weight;
    wire last_word, last_class, at_last_class, at_last_lane, unused_at_last_word;
    wire [WORD_BITS-1:0]  word, at_word;
    wire [LANE_BITS-1:0]  at_lane;
    wire [CLASS_BITS-1:0] class_seen, at_class;

    splr_counter #(.COUNT(WORDS)) sweep (
        .clk(clk), .reset(start), .advance(sweeps), .value(word), .last(last_word)
    );
    splr_counter #(.COUNT(CLASSES)) report (
        .clk(clk), .reset(start), .advance(state == REPORT), .value(class_seen), .last(last_class)
    );
    splr_counter #(.COUNT(CLASSES)) class_cursor (
        .clk(clk), .reset(rewinds), .advance(advances), .value(at_class), .last(at_last_class)
    );
    splr_counter #(.COUNT(LANES)) lane_cursor (
        .clk(clk), .reset(rewinds), .advance(advances && at_last_class),
        .value(at_lane), .last(at_last_lane)
    );
    splr_counter #(.COUNT(WORDS)) word_cursor (
        .clk(clk), .reset(rewinds), .advance(advances && at_last_class && at_last_lane),
        .value(at_word), .last(unused_at_last_word)
    );

    // The frame's bits, a word at a time, and beside each word that of the frame before.
    reg  [UNITS-1:0]       waiting;
    (* ram_style = WORDS > 256 ? "block" : "distributed" *)
    reg  [LANES-1:0]       earlier [0:WORDS-1];
    reg  [LANES-1:0]       were_on, on_1, on_2, are_on, picked;
    (* max_fanout = 64 *) reg [WORD_BITS-1:0]   read_word;
    (* max_fanout = 64 *) reg [3*WORD_BITS-1:0] trail;

    always @(posedge clk) begin
        read_word <= !start ? read_word + 1'b1 : starts_single ? at_word : 0;
        waiting <= start ? bits : waiting >> LANES;
        were_on <= earlier[word];
        if (sweeps) earlier[word] <= waiting[LANES-1:0];
        on_1   <= !sweeps ? 0 : job == FRAME ? waiting[LANES-1:0] : job == PEEK ? picked : 0;
        on_2   <= on_1;
        are_on <= on_2;
        trail  <= {trail[2*WORD_BITS-1:0], read_word};
        picked <= 1 << at_lane;
    end

    wire [SCORE_BITS-1:0] scores [0:CLASSES-1];
    genvar n;
    generate
        for (n = 0; n < CLASSES; n = n + 1) begin : classes
            localparam [CLASS_BITS-1:0] NUMBER = n;
            reg raise, lower, blend, offer_weight;
            reg [LANES-1:0] load;
            always @(posedge clk) begin
                raise        <= is_updating && raised == NUMBER;
                lower        <= is_updating && lowered == NUMBER;
                blend        <= is_blending;
                offer_weight <= job == FRAME ? learns : wants_weight;
                load <= job == CLEAR ? {LANES{1'b1}} : job == POKE && at_class == NUMBER ? picked : 0;
            end
            splr_class #(
                .LANES(LANES), .WORDS(WORDS), .WORD_BITS(WORD_BITS), .BITS(BITS), .SHIFT(SHIFT),
                .STEP(STEP), .LIMIT(LIMIT), .SCORE_BITS(SCORE_BITS)
            ) one (
                .clk(clk), .start(start), .read_word(read_word), .were_on(were_on),
                .write_word(trail[2*WORD_BITS +: WORD_BITS]), .write(swept[2]), .are_on(are_on),
                .raise(raise), .lower(lower), .blend(blend), .load(load),
                .new_weight(new_weight), .new_average(new_average),
                .offer_weight(offer_weight), .score(scores[n])
            );
        end
    endgenerate

    wire [SCORE_BITS-1:0] score = scores[job == FRAME ? class_seen : at_class];
    wire signed [31:0]    long_score = {{(32-SCORE_BITS){score[SCORE_BITS-1]}}, score};
    wire [CLASS_BITS-1:0] rival;
    wire is_right, updates;

    splr_verdict #(.CLASS_BITS(CLASS_BITS), .SCORE_BITS(SCORE_BITS), .LEAD(LEAD)) verdict (
        .clk(clk), .start(start), .learns(learns), .label(label), .sees(state == REPORT),
        .class_seen(class_seen), .score(score), .rival(rival), .is_right(is_right), .updates(updates)
    );

    wire [CLASS_BITS-1:0] answer = is_right ? label : rival;
    assign result = answers ?
        {13'd0, is_short, updates, learns, {(16-CLASS_BITS){1'b0}}, answer} : long_score;
    assign result_valid   = state == REPORT || answers;
    assign result_is_last = answers && ends_batch;
    assign updated        = answers && updates;
    assign mistaken       = answers && learns && !is_right;
    assign peeked         = wants_weight ? long_score >>> SHIFT : long_score;

    // The period between blends doubles with the count, until it reaches PERIOD.
    wire [31:0] phase_bits;
    generate
        for (n = 0; n < 32; n = n + 1) begin : phase
            assign phase_bits[n] = n < $clog2(PERIOD) && |(learned >> (SHIFT + 2 + n));
        end
    endgenerate

    always @(posedge clk) begin
        swept <= {swept[LATENCY-2:0], sweeps};
        case (state)
            IDLE: begin
                if (is_blank || request || frame_valid) state <= SWEEP;
                is_asked <= starts_single || (!is_blank && request && !wants_one);
                if (is_blank || (request && wants_clear)) job <= CLEAR;
                else if (!request) job <= FRAME;
                else if (!starts_single) job <= FLUSH;
                else job <= wants_peek ? PEEK : POKE;
                {learns, label} <= {frame_learns, frame_label};
                {is_short, ends_batch} <= {frame_is_short, frame_ends_batch};
            end
            SWEEP: if (last_word || is_single) state <= SETTLE;
            SETTLE: if (swept == 0) state <= job == FRAME ? REPORT : FINISH;
            REPORT: if (last_class) state <= FINISH;
            default: begin
                state       <= IDLE;
                is_blank    <= 1'b0;
                is_updating <= answers && updates;
                is_blending <= answers && learns && SHIFT > 0 && (learned & phase_bits) == 0;
                {raised, lowered} <= {label, rival};
            end
        endcase
        if (reset) begin
            {state, swept} <= {IDLE, {LATENCY{1'b0}}};
            {is_blank, is_updating, is_blending} <= 3'b100;
        end
    end
endmodule
