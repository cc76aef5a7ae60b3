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

// The memory that a plan points to.
class Workspace {
 public:
  Workspace(Axis down, Axis across, size_t run_length)
      : taps_across_(across.target),
        blended_(run_length + 3),
        body_sums_(run_length),
        pixel_sums_(3 * across.target + 1) {
    for (int x = 0; x < across.target; ++x) taps_across_[x] = taps_at(across, x);
    plan.down = down, plan.across = across, plan.run_length = run_length;
    plan.taps_across = taps_across_.data(), plan.blended = blended_.data();
    plan.body_sums = body_sums_.data(), plan.pixel_sums = pixel_sums_.data();
  }

  ResizePlan plan{};

 private:
  std::vector<Taps> taps_across_;
  Scratch<int32_t> blended_;
  Scratch<uint16_t> body_sums_;
  Scratch<int64_t> pixel_sums_;
};

}  // namespace

template <class Sample>
void resize(const Image<Sample>& image, int height, int width, uint8_t* out) {
  const ptrdiff_t to_last_pixel = (image.width - 1) * image.pixel_step;
  const ptrdiff_t to_blue = 2 * image.channel_step;
  const ptrdiff_t first_pixel = std::max<ptrdiff_t>(0, -to_last_pixel);
  const size_t run_length = std::abs(to_last_pixel) + std::abs(to_blue) + 1;
  const Sample* top_run = image.red - first_pixel + std::min<ptrdiff_t>(0, to_blue);

  Workspace workspace(make_axis(image.height, height), make_axis(image.width, width), run_length);
  ResizePlan& plan = workspace.plan;
  plan.row_step = image.row_step, plan.pixel_step = image.pixel_step;
  plan.channel_step = image.channel_step, plan.levels = image.levels;
  plan.first_pixel = first_pixel;
  with_active_isa([&](auto isa) { resize_loops<isa.value>(plan, top_run, out); });
}

void resize(const YuvImage& image, int height, int width, uint8_t* out) {
  // Each third of a run has two bytes for a pair of pixels, and is whole cache lines.
  const size_t line = sizeof(CacheLine), pixels = image.left % 2 + image.width;
  const size_t run_length = 3 * ((pixels + line - 1) / line * line);
  Scratch<uint8_t> band(run_length * (image.height / height + 2));
  Scratch<int32_t> packed(run_length + 3);

  Workspace workspace(make_axis(image.height, height), make_axis(image.width, width), run_length);
  ResizePlan& plan = workspace.plan;
  plan.row_step = run_length, plan.pixel_step = 3, plan.channel_step = 1;
  plan.first_pixel = 3 * (image.left % 2);
  with_active_isa([&](auto isa) {
    resize_yuv_loops<isa.value>(plan, image, band.data(), packed.data(), out);
  });
}

template void resize(const Image<uint8_t>&, int, int, uint8_t*);
template void resize(const Image<uint16_t>&, int, int, uint8_t*);

}  // namespace hod
