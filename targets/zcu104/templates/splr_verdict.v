// Sees one class's score in each cycle, and then knows the answer and whether to learn from it.
// The rival is the best class but the label's. Of equal scores, the lower class wins.
module splr_verdict #(
    parameter CLASS_BITS = 4,
    parameter SCORE_BITS = 24,
    parameter [31:0] LEAD = 0
) (
    input  wire                         clk,
    input  wire                         start,
    input  wire                         learns,
    input  wire [CLASS_BITS-1:0]        label,
    input  wire                         sees,
    input  wire [CLASS_BITS-1:0]        class_seen,
    input  wire signed [SCORE_BITS-1:0] score,
    output reg  [CLASS_BITS-1:0]        rival,
    output wire                         is_right,
    output wire                         updates
);
    reg has_rival;
    reg  signed [SCORE_BITS-1:0] own, best;
    wire signed [SCORE_BITS:0]   lead = {own[SCORE_BITS-1], own} - {best[SCORE_BITS-1], best};

    assign is_right = learns && (own > best || (own == best && label < rival));
    assign updates  = learns && (!is_right || lead < $signed(LEAD[SCORE_BITS:0]));

    always @(posedge clk)
        if (start) has_rival <= 1'b0;
        else if (sees && learns && class_seen == label) own <= score;
        else if (sees && (!has_rival || score > best))
            {has_rival, best, rival} <= {1'b1, score, class_seen};
endmodule
