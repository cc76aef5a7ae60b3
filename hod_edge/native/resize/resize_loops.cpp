// Each output row blends source rows into one, which is the only pass over the frame and is left
// to the compiler to vectorise, and then blends that row's pixels, all channels at once.
#include "native/resize/resize.h"
#include "native/resize/yuv_rows.h"
#include "native/simd.h"

namespace hod {
namespace {

// Rows between the first and last weigh the same, so they are summed in 16 bits, which hold 257.
constexpr int kBodyRows = 256;

template <int kRows, bool kFresh, class Sample>
void add_rows(const Sample* __restrict run, ptrdiff_t step, size_t length, Levels levels,
              uint16_t* __restrict sums) {
  for (size_t i = 0; i < length; ++i) {
    uint16_t sum = kFresh ? 0 : sums[i];
    for (int row = 0; row < kRows; ++row) sum += level((run + row * step)[i], levels);
    sums[i] = sum;
  }
}

// Several rows at a time, which saves most loads and stores of the sums.
template <class Sample>
void sum_rows(const Sample* run, int rows, ptrdiff_t step, size_t length, Levels levels,
              uint16_t* sums) {
  int row = (rows - 1) % 4 + 1;
  if (row == 1) add_rows<1, true>(run, step, length, levels, sums);
  if (row == 2) add_rows<2, true>(run, step, length, levels, sums);
  if (row == 3) add_rows<3, true>(run, step, length, levels, sums);
  if (row == 4) add_rows<4, true>(run, step, length, levels, sums);
  for (; row < rows; row += 4) add_rows<4, false>(run + row * step, step, length, levels, sums);
}

template <class Sample, class Blend>
void blend_rows(const ResizePlan& plan, const Sample* top_run, Taps taps,
                Blend* __restrict blended) {
  const size_t length = plan.run_length;
  const Sample* __restrict first = top_run + taps.first * plan.row_step;
  const Sample* __restrict last = top_run + taps.last * plan.row_step;
  // No weight exceeds twice the output size, and saying so allows 16-bit multiplies.
  const uint16_t head = taps.head, body = taps.body, tail = taps.tail;
  const Levels levels = plan.levels;

  for (size_t i = 0; i < length; ++i)
    blended[i] = head * level(first[i], levels) + tail * level(last[i], levels);
  for (int row = taps.first + 1; row < taps.last; row += kBodyRows) {
    const int rows = taps.last - row < kBodyRows ? taps.last - row : kBodyRows;
    sum_rows(top_run + row * plan.row_step, rows, plan.row_step, length, levels, plan.body_sums);
    for (size_t i = 0; i < length; ++i) blended[i] += body * plan.body_sums[i];
  }
}

// Memory would stand idle while pixels are blended, so the next rows are fetched meanwhile.
struct Lookahead {
  uintptr_t address;
  ptrdiff_t lines_per_pixel;

  void advance() {
    for (ptrdiff_t line = 0; line < lines_per_pixel; ++line, address += kCacheLine)
      __builtin_prefetch(reinterpret_cast<const void*>(address));
  }
};

template <class Sample>
Lookahead rows_after(const ResizePlan& plan, const Sample* top_run, Taps taps) {
  const ptrdiff_t row_bytes = plan.row_step * ptrdiff_t(sizeof(Sample));
  // Rows that run backwards, or are a narrow crop, are not one stretch of memory.
  const bool packed = plan.row_step > 0 && size_t(plan.row_step) < 2 * plan.run_length;
  const ptrdiff_t bytes = packed ? (taps.last - taps.first) * row_bytes : 0;
  const ptrdiff_t per_pixel = kCacheLine * plan.across.target;
  return {reinterpret_cast<uintptr_t>(top_run) + (taps.last + 1) * row_bytes,
          (bytes + per_pixel - 1) / per_pixel};
}

template <class Blend, class Sum, int kChannelStep>
void blend_pixels(const ResizePlan plan, const Blend* run, Lookahead next_rows,
                  uint8_t* __restrict out) {
  // Three channels, and a fourth lane that holds whatever follows them.
  typedef Sum Pixel __attribute__((vector_size(4 * sizeof(Sum))));
  constexpr int kRed = kChannelStep < 0 ? 2 : 0;

  const int size = plan.across.target;
  Sum* sums = static_cast<Sum*>(plan.pixel_sums);
  for (int x = 0; x < size; ++x) {
    next_rows.advance();
    const Taps taps = plan.taps_across[x];
    const Blend* at = run + plan.first_pixel + taps.first * plan.pixel_step;
    const Blend* last = run + plan.first_pixel + taps.last * plan.pixel_step;
    Pixel sum = Sum(taps.head) * __builtin_convertvector(load_four(at), Pixel) +
                Sum(taps.tail) * __builtin_convertvector(load_four(last), Pixel);
    if (int between = taps.last - taps.first - 1; between > 0) {
      Pixel body = {};
#pragma GCC unroll 4
      for (; between > 0; --between)
        body += __builtin_convertvector(load_four(at += plan.pixel_step), Pixel);
      sum += Sum(taps.body) * body;
    }
    const Pixel rgb = {sum[kRed], sum[kRed + kChannelStep], sum[kRed + 2 * kChannelStep], sum[3]};
    __builtin_memcpy(sums + 3 * x, &rgb, sizeof rgb);
  }
  const double total = double(plan.down.total) * plan.across.total;
  for (int i = 0; i < 3 * size; ++i) out[i] = rounded_mean(sums[i], total);
}

template <class Blend, class Sum>
auto pixel_blender(int channel_step) {
  if (channel_step == 0) return blend_pixels<Blend, Sum, 0>;
  return channel_step > 0 ? blend_pixels<Blend, Sum, 1> : blend_pixels<Blend, Sum, -1>;
}

// Calls `run` with the blended run in the narrowest type that holds it, and its pixel blender.
// A double holds whole numbers exactly too, and multiplies faster than a 64-bit integer.
template <class Run>
void with_blender(const ResizePlan& plan, Run run) {
  const int64_t most_blended = 255LL * plan.down.total;
  if (most_blended * plan.across.total > INT32_MAX)
    run(static_cast<int32_t*>(plan.blended), pixel_blender<int32_t, double>(plan.channel_step));
  else if (most_blended > UINT16_MAX)
    run(static_cast<int32_t*>(plan.blended), pixel_blender<int32_t, int32_t>(plan.channel_step));
  else
    run(static_cast<uint16_t*>(plan.blended), pixel_blender<uint16_t, int32_t>(plan.channel_step));
}

}  // namespace

template <Isa, class Sample>
void resize_loops(const ResizePlan& plan, const Sample* top_run, uint8_t* out) {
  with_blender(plan, [&](auto* blended, auto blend) {
    for (int y = 0; y < plan.down.target; ++y, out += 3 * plan.across.target) {
      const Taps taps = taps_at(plan.down, y);
      blend_rows(plan, top_run, taps, blended);
      blend(plan, blended, rows_after(plan, top_run, taps), out);
    }
  });
}

template <Isa>
void resize_yuv_loops(const ResizePlan& plan, const YuvImage& image, uint8_t* band, void* packed,
                      uint8_t* out) {
  const ptrdiff_t run = plan.run_length, third = run / 6, row_bytes = 3 * plan.across.target;
  if (plan.down.target == image.height && plan.across.target == image.width) {
    for (int y = 0; y < image.height; ++y, out += row_bytes) {
      convert_row(image, y, third, band);
      interleave(band, third, band + run);
      __builtin_memcpy(out, band + run + 3 * (image.left % 2), row_bytes);
    }
    return;
  }
  with_blender(plan, [&](auto* blended, auto blend) {
    const auto pixels = static_cast<decltype(blended)>(packed);
    int first = 0, end = 0;  // of the rows in the band
    for (int y = 0; y < plan.down.target; ++y, out += row_bytes) {
      const Taps taps = taps_at(plan.down, y);
      // Neighbouring output rows share source rows, which are converted once.
      __builtin_memmove(band, band + (taps.first - first) * run, (end - taps.first) * run);
      for (first = taps.first; end <= taps.last; ++end)
        convert_row(image, end, third, band + (end - first) * run);
      blend_rows(plan, band, {0, taps.last - first, taps.head, taps.body, taps.tail}, blended);
      interleave(blended, third, pixels);
      blend(plan, pixels, {}, out);
    }
  });
}

template void resize_yuv_loops<Isa::HOD_ISA>(const ResizePlan&, const YuvImage&, uint8_t*, void*,
                                             uint8_t*);
template void resize_loops<Isa::HOD_ISA>(const ResizePlan&, const uint8_t*, uint8_t*);
template void resize_loops<Isa::HOD_ISA>(const ResizePlan&, const uint16_t*, uint8_t*);

}  // namespace hod
