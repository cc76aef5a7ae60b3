// The resize on the CPU. Arguments are trusted: resize.py checks them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "native/resize/taps.h"
#include "native/resize/yuv.h"
#include "native/isa.h"

namespace hod {

// Steps count samples, and may be negative or zero.
template <class Sample>
struct Image {
  const Sample* red;  // of the top left pixel
  int height, width;
  ptrdiff_t row_step, pixel_step;
  int channel_step;  // from red to green to blue: 1, -1, or 0 for grey
  Levels levels;
};

// Writes height x width packed RGB pixels. Sample is uint8_t or uint16_t.
template <class Sample>
void resize(const Image<Sample>& image, int height, int width, uint8_t* out);

struct Plane {
  const uint8_t* data;
  ptrdiff_t row_step, pixel_step;
};

// A window on a frame. Two pixels side by side share U and V, and so do 2^row_shift rows.
struct YuvImage {
  Plane y, u, v;  // three planes, or interleaved as in NV12 or YUYV
  int row_shift;
  YuvMatrix matrix;
  int top, left, height, width;
};

// The same bytes as for the RGB picture, of which no more than one output row's share is made.
void resize(const YuvImage& image, int height, int width, uint8_t* out);

// What resize() prepares for its loops. They treat a source row as one run of samples from its
// lowest address to its highest, whatever lies between, and pick out pixels only once it is short.
struct ResizePlan {
  Axis down, across;
  ptrdiff_t row_step, pixel_step;
  int channel_step;
  Levels levels;
  size_t run_length;
  const Taps* taps_across;
  ptrdiff_t first_pixel;  // the place of the leftmost pixel's lowest sample in a run
  void* blended;          // scratch: one run of up to 32 bits, and room to read a vector at its end
  uint16_t* body_sums;    // scratch: one run
  void* pixel_sums;       // scratch: 3 * width + 1 sums of up to 64 bits
};

template <Isa, class Sample>
void resize_loops(const ResizePlan& plan, const Sample* top_run, uint8_t* out);

// `band` is scratch for the runs of RGB that one output row needs, and `packed` for one blended run.
template <Isa>
void resize_yuv_loops(const ResizePlan& plan, const YuvImage& image, uint8_t* band, void* packed,
                      uint8_t* out);

}  // namespace hod
