// One class: its synapses, and a tree that adds their terms into its score, one level in a cycle.
module splr_class #(
    parameter LANES = 2,
    parameter WORDS = 2,
    parameter WORD_BITS = 1,
    parameter BITS = 8,
    parameter SHIFT = 4,
    parameter STEP = 1,
    parameter LIMIT = 127,
    parameter SCORE_BITS = 24
) (
    input  wire                  clk,
    input  wire                  start,
    input  wire [WORD_BITS-1:0]  read_word,
    input  wire [LANES-1:0]      were_on,
    input  wire [WORD_BITS-1:0]  write_word,
    input  wire                  write,
    input  wire [LANES-1:0]      are_on,
    input  wire                  raise,
    input  wire                  lower,
    input  wire                  blend,
    input  wire [LANES-1:0]      load,
    input  wire [BITS-1:0]       new_weight,
    input  wire [BITS+SHIFT-1:0] new_average,
    input  wire                  offer_weight,
    output reg  [SCORE_BITS-1:0] score
);
    localparam LEVELS = $clog2(LANES);
    localparam TOTAL_BITS = BITS + SHIFT + LEVELS;

    genvar level, n;
    generate
        for (level = 0; level <= LEVELS; level = level + 1) begin : levels
            localparam WIDTH = BITS + SHIFT + level;
            for (n = 0; n << level < LANES; n = n + 1) begin : nodes
                wire [WIDTH-1:0] sum;
                if (level == 0) begin : leaf
                    splr_synapse #(
                        .WORDS(WORDS), .WORD_BITS(WORD_BITS), .BITS(BITS), .SHIFT(SHIFT),
                        .STEP(STEP), .LIMIT(LIMIT)
                    ) synapse (
                        .clk(clk), .read_word(read_word), .was_on(were_on[n]),
                        .write_word(write_word), .write(write), .is_on(are_on[n]),
                        .raise(raise), .lower(lower), .blend(blend), .load(load[n]),
                        .new_weight(new_weight), .new_average(new_average),
                        .offer_weight(offer_weight), .term(sum)
                    );
                end else begin : branch
                    wire [WIDTH-2:0] left = levels[level-1].nodes[2*n].sum;
                    wire [WIDTH-2:0] right;
                    if ((2 * n + 1) << (level - 1) < LANES) begin : both
                        assign right = levels[level-1].nodes[2*n+1].sum;
                    end else begin : alone
                        assign right = 0;
                    end
                    reg [WIDTH-1:0] added;
                    always @(posedge clk) added <= {left[WIDTH-2], left} + {right[WIDTH-2], right};
                    assign sum = added;
                end
            end
        end
    endgenerate

    // Between passes no lane is on, so the score stands still.
    wire [TOTAL_BITS-1:0] total = levels[LEVELS].nodes[0].sum;
    always @(posedge clk)
        score <= start ? 0 : score + {{(SCORE_BITS-TOTAL_BITS){total[TOTAL_BITS-1]}}, total};
endmodule
