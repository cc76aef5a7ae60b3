// From Y'CbCr to R'G'B', shared by the CPU and CUDA.
//
// Each pixel is converted and clipped before any averaging, so a resize gives the bytes of the RGB
// picture's. Products are rounded down one by one, which makes that picture the one that FFmpeg
// gives on x86-64. Models keep hashes of it, so this arithmetic is part of the file format.
#pragma once

#include "native/shared.h"

namespace hod {

// Gains have 13 fractional bits. Red takes nothing from U, and blue nothing from V.
struct YuvMatrix {
  short black, luma;
  short red_v, green_u, green_v, blue_u;
};

// floor((sample - zero) * gain / 2^13), as the high half of a 16-bit product.
HOD_SHARED short scaled(short sample, short zero, short gain) {
  return short(short(8 * short(sample - zero)) * gain >> 16);
}

// What U and V add to each channel. Neighbouring pixels share it.
struct Chroma {
  short red, green, blue;
};

HOD_SHARED Chroma chroma_of(short u, short v, YuvMatrix matrix) {
  const short green = scaled(u, 128, matrix.green_u) + scaled(v, 128, matrix.green_v);
  return {scaled(v, 128, matrix.red_v), green, scaled(u, 128, matrix.blue_u)};
}

HOD_SHARED short luma_of(short y, YuvMatrix matrix) { return scaled(y, matrix.black, matrix.luma); }

HOD_SHARED short clipped(short value) {
  const short above = value > 0 ? value : 0;
  return above < 255 ? above : 255;
}

}  // namespace hod
