// The part of Vitis' header that the wrapper uses, which hls4ml does not ship. For simulation only.
#include "ap_int.h"

template <int BITS, int USER, int ID, int DEST> struct ap_axiu {
    ap_uint<BITS> data;
    ap_uint<BITS / 8> keep, strb;
    ap_uint<1> last;
};
