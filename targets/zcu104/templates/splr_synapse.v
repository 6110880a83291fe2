// One lane of one class: WORDS weights and their running averages, with the adders that move them.
//
// A word is read in stage 0, its weight moves in stage 1 and its average in stage 2. Stage 3 writes
// both back and offers one to the score, so a frame is scored with what the one before it taught.
module splr_synapse #(
    parameter WORDS = 2,
    parameter WORD_BITS = 1,
    parameter BITS = 8,
    // The average has SHIFT more bits than the weight. With none, there is no average.
    parameter SHIFT = 4,
    parameter [31:0] STEP = 1,
    parameter [31:0] LIMIT = 127
) (
    input  wire                  clk,
    input  wire [WORD_BITS-1:0]  read_word,
    input  wire                  was_on,
    input  wire [WORD_BITS-1:0]  write_word,
    input  wire                  write,
    input  wire                  is_on,
    // These hold for a whole pass.
    input  wire                  raise,
    input  wire                  lower,
    input  wire                  blend,
    input  wire                  load,
    input  wire [BITS-1:0]       new_weight,
    input  wire [BITS+SHIFT-1:0] new_average,
    input  wire                  offer_weight,
    output reg  [BITS+SHIFT-1:0] term
);
    localparam WIDE = BITS + SHIFT;
    localparam STORED = SHIFT > 0 ? BITS + WIDE : BITS;
    localparam signed [BITS:0] UP = STEP[BITS:0], TOP = LIMIT[BITS:0];

    (* ram_style = WORDS > 64 ? "block" : "distributed" *)
    reg  [STORED-1:0] words [0:WORDS-1];
    reg  [STORED-1:0] stored;
    wire [STORED-1:0] updated;
    wire [WIDE-1:0]   offered;
    reg  [BITS-1:0]   weight;

    wire signed [BITS:0] change = !was_on ? 0 : raise ? UP : lower ? -UP : 0;
    wire signed [BITS:0] moved = $signed({stored[BITS-1], stored[BITS-1:0]}) + change;

    always @(posedge clk) begin
        stored <= words[read_word];
        if (load) weight <= new_weight;
        else if (moved > TOP) weight <= TOP[BITS-1:0];
        else if (moved < -TOP) weight <= -TOP[BITS-1:0];
        else weight <= moved[BITS-1:0];
        if (write) words[write_word] <= updated;
        term <= is_on ? offered : {WIDE{1'b0}};
    end

    generate
        if (SHIFT > 0) begin : averaged
            wire [WIDE-1:0] old = stored[STORED-1:BITS];
            wire [WIDE-1:0] leak = blend ? {{SHIFT{old[WIDE-1]}}, old[WIDE-1:SHIFT]} : 0;
            wire [WIDE-1:0] inflow = blend ? {{SHIFT{weight[BITS-1]}}, weight} : 0;
            reg  [WIDE-1:0] kept, average;
            reg  [BITS-1:0] late_weight;
            always @(posedge clk) begin
                kept        <= load ? 0 : old - leak;
                average     <= kept + (load ? new_average : inflow);
                late_weight <= weight;
            end
            assign updated = {average, late_weight};
            assign offered = offer_weight ? {late_weight, {SHIFT{1'b0}}} : average;
        end else begin : plain
            reg  [BITS-1:0] late_weight;
            wire unused = &{blend, new_average, offer_weight};
            always @(posedge clk) late_weight <= weight;
            assign updated = late_weight;
            assign offered = late_weight;
        end
    endgenerate
endmodule
