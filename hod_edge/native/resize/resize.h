// The resize on the CPU. Arguments are trusted: resize.py checks them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "native/resize/taps.h"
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

// What resize() prepares for its loops. They treat a source row as one run of samples from its
// lowest address to its highest, whatever lies between, and pick out pixels only once it is short.
struct ResizePlan {
  Axis down, across;
  ptrdiff_t row_step, pixel_step;
  int channel_step;
  Levels levels;
  size_t run_length;
  const Taps* taps_across;
  int32_t* blended;            // scratch: one run, and room to read a whole vector at its end
  const int32_t* first_pixel;  // the leftmost pixel's lowest sample in `blended`
  uint16_t* body_sums;         // scratch: one run
  void* pixel_sums;            // scratch: 3 * width + 1 sums of up to 64 bits
};

template <Isa, class Sample>
void resize_loops(const ResizePlan& plan, const Sample* top_run, uint8_t* out);

}  // namespace hod
