// The AXI4-Lite registers. One access runs at a time, and is answered once it has taken effect.
// Any other address, a write to a counter and a write of part of a word get SLVERR.
module splr_control #(
    parameter [31:0] IDENTITY = 0,
    parameter BITS = 8,
    parameter SHIFT = 4
) (
    input  wire        clk,
    input  wire        reset,
    input  wire [11:0] awaddr,
    input  wire        awvalid,
    output wire        awready,
    input  wire [31:0] wdata,
    input  wire [3:0]  wstrb,
    input  wire        wvalid,
    output wire        wready,
    output wire [1:0]  bresp,
    output wire        bvalid,
    input  wire        bready,
    input  wire [11:0] araddr,
    input  wire        arvalid,
    output wire        arready,
    output reg  [31:0] rdata,
    output wire [1:0]  rresp,
    output wire        rvalid,
    input  wire        rready,

    output reg         is_learning,
    output reg         resets_streams,
    output reg  [31:0] learned,
    input  wire        took_frame,
    input  wire        took_label,
    input  wire        took_short,
    input  wire        updated,
    input  wire        mistaken,

    output wire                  request,
    output reg                   wants_clear,
    output reg                   wants_peek,
    output reg                   wants_poke,
    output reg                   wants_weight,
    output reg  [BITS-1:0]       new_weight,
    output reg  [BITS+SHIFT-1:0] new_average,
    input  wire [31:0]           peeked,
    input  wire                  done
);
    localparam [11:0]
        ID = 'h00, MODE = 'h04, COMMAND = 'h08, LEARNED = 'h0C, AVERAGE = 'h10, WEIGHT = 'h14,
        FRAMES = 'h18, UPDATES = 'h1C, MISTAKES = 'h20, SHORT_FRAMES = 'h24;
    localparam [1:0] IDLE = 0, ACCEPT = 1, WAIT = 2, RESPOND = 3;

    reg [1:0]  state;
    reg        is_write, is_refused;
    reg [31:0] frames, updates, mistakes, short_frames;

    assign awready = state == ACCEPT && is_write;
    assign wready  = awready;
    assign arready = state == ACCEPT && !is_write;
    assign bvalid  = state == RESPOND && is_write && !reset;
    assign rvalid  = state == RESPOND && !is_write && !reset;
    assign bresp   = {is_refused, 1'b0};
    assign rresp   = bresp;
    assign request = state == WAIT;

    always @(posedge clk) begin
        if (took_frame) frames <= frames + 1;
        if (took_label) learned <= learned + 1;
        if (took_short) short_frames <= short_frames + 1;
        if (updated) updates <= updates + 1;
        if (mistaken) mistakes <= mistakes + 1;

        case (state)
            IDLE: begin
                // After a write a read goes first, and the reverse, so that neither starves.
                if (awvalid && wvalid && !(arvalid && is_write)) {state, is_write} <= {ACCEPT, 1'b1};
                else if (arvalid) {state, is_write} <= {ACCEPT, 1'b0};
                {is_refused, wants_clear, wants_peek, wants_poke, wants_weight} <= 5'b00000;
            end
            ACCEPT: begin
                state <= RESPOND;
                rdata <= 0;
                if (!is_write) case (araddr)
                    ID:           rdata <= IDENTITY;
                    MODE:         rdata <= {31'd0, is_learning};
                    LEARNED:      rdata <= learned;
                    FRAMES:       rdata <= frames;
                    UPDATES:      rdata <= updates;
                    MISTAKES:     rdata <= mistakes;
                    SHORT_FRAMES: rdata <= short_frames;
                    AVERAGE:      {state, wants_peek} <= {WAIT, 1'b1};
                    WEIGHT:       {state, wants_peek, wants_weight} <= {WAIT, 2'b11};
                    default:      is_refused <= 1'b1;
                endcase
                else if (wstrb != 4'hF) is_refused <= 1'b1;
                else case (awaddr)
                    MODE:    is_learning <= wdata[0];
                    LEARNED: learned <= wdata;
                    AVERAGE: new_average <= wdata[BITS+SHIFT-1:0];
                    WEIGHT: begin
                        {state, wants_poke, wants_weight} <= {WAIT, 2'b11};
                        new_weight <= wdata[BITS-1:0];
                    end
                    COMMAND: begin
                        {state, wants_clear, resets_streams} <= {WAIT, wdata[1:0]};
                        {new_weight, new_average} <= 0;
                    end
                    default: is_refused <= 1'b1;
                endcase
            end
            WAIT: if (done) {state, resets_streams, rdata} <= {RESPOND, 1'b0, peeked};
            default: if (is_write ? bready : rready) state <= IDLE;
        endcase

        if (reset || (done && wants_clear)) {learned, frames, updates, mistakes, short_frames} <= 0;
        if (reset) begin
            {state, is_write, is_learning, resets_streams} <= {IDLE, 3'b000};
            {new_weight, new_average} <= 0;
        end
    end
endmodule
