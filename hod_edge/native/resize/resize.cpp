#include "native/resize/resize.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

namespace hod {
namespace {

// Scratch starts on a cache line, so that no vector written to it straddles two.
struct alignas(64) CacheLine {
  char bytes[64];
};

template <class T>
class Scratch {
 public:
  explicit Scratch(size_t count) : lines_(count * sizeof(T) / sizeof(CacheLine) + 1) {}
  T* data() { return reinterpret_cast<T*>(lines_.data()); }

 private:
  std::vector<CacheLine> lines_;
};

}  // namespace

template <class Sample>
void resize(const Image<Sample>& image, int height, int width, uint8_t* out) {
  const Axis down = make_axis(image.height, height), across = make_axis(image.width, width);
  std::vector<Taps> taps_across(width);
  for (int x = 0; x < width; ++x) taps_across[x] = taps_at(across, x);

  const ptrdiff_t to_last_pixel = (image.width - 1) * image.pixel_step;
  const ptrdiff_t to_blue = 2 * image.channel_step;
  const ptrdiff_t first_pixel = std::max<ptrdiff_t>(0, -to_last_pixel);
  const size_t run_length = std::abs(to_last_pixel) + std::abs(to_blue) + 1;
  const Sample* top_run = image.red - first_pixel + std::min<ptrdiff_t>(0, to_blue);

  Scratch<int32_t> blended(run_length + 3);
  Scratch<uint16_t> body_sums(run_length);
  Scratch<int64_t> pixel_sums(3 * width + 1);
  const ResizePlan plan{down, across, image.row_step, image.pixel_step, image.channel_step,
                        image.levels, run_length, taps_across.data(), blended.data(),
                        blended.data() + first_pixel, body_sums.data(), pixel_sums.data()};
  with_active_isa([&](auto isa) { resize_loops<isa.value>(plan, top_run, out); });
}

template void resize(const Image<uint8_t>&, int, int, uint8_t*);
template void resize(const Image<uint16_t>&, int, int, uint8_t*);

}  // namespace hod
