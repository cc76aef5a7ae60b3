// Checks the compiled core without Python: for cross-compiled builds and for sanitizers.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include "native/resize/resize.h"
#include "native/search/index.h"

namespace {

std::mt19937 generator;

// The textbook formula, which double can afford at these radii.
double true_distance(const float* a, const float* b, int dim) {
  const double r = std::sqrt(hod::squared_norm(a, dim)), s = std::sqrt(hod::squared_norm(b, dim));
  double dot = 0;
  for (int d = 0; d < dim; ++d) dot += double(a[d]) * b[d];
  const double product = std::cosh(r) * std::cosh(s) - std::sinh(r) * std::sinh(s) * dot / (r * s);
  return std::acosh(std::max(product, 1.0));
}

bool search_is_exact(size_t count, int dim, size_t k) {
  constexpr size_t kQueries = 70;
  std::uniform_real_distribution<float> coordinate(-3 / std::sqrt(dim), 3 / std::sqrt(dim));
  std::vector<float> tangents((count + kQueries) * dim), distances(kQueries * k);
  for (float& value : tangents) value = coordinate(generator);
  const float* queries = &tangents[count * dim];
  std::vector<int64_t> rows(kQueries * k);
  const hod::Index index(tangents.data(), count, dim, 1);
  index.search(queries, kQueries, k, 2, distances.data(), rows.data());

  for (size_t q = 0; q < kQueries; ++q) {
    std::vector<double> truth(count);
    for (size_t row = 0; row < count; ++row)
      truth[row] = true_distance(queries + q * dim, &tangents[row * dim], dim);
    std::vector<double> sorted = truth;
    std::partial_sort(sorted.begin(), sorted.begin() + k, sorted.end());
    for (size_t i = 0; i < k; ++i)
      for (double expected : {sorted[i], truth.at(rows[q * k + i])}) {
        const double tolerance = 4 * FLT_EPSILON * (std::cosh(3) + expected);
        if (!(std::abs(distances[q * k + i] - expected) <= tolerance)) return false;
      }
  }
  return true;
}

int weight(hod::Taps taps, int pixel) {
  const bool between = taps.first < pixel && pixel < taps.last;
  return (pixel == taps.first) * taps.head + between * taps.body + (pixel == taps.last) * taps.tail;
}

// Against a plain sum over the taps, which the Python tests hold to their definition.
template <class Sample>
bool resize_is_exact(int height, int width, int channels, int direction, int size) {
  const int wide = 2 * size + 1;
  std::vector<Sample> samples(height * width * channels);
  for (Sample& sample : samples) sample = Sample(generator());
  const hod::Image<Sample> image{direction > 0 ? &samples.front() : &samples.back(), height, width,
                                 direction * width * channels, direction * channels,
                                 channels > 1 ? direction : 0, hod::make_levels(900, 50000)};
  std::vector<uint8_t> out(size * wide * 3);
  hod::resize(image, size, wide, out.data());

  const hod::Axis down = hod::make_axis(height, size), across = hod::make_axis(width, wide);
  const int64_t total = int64_t(down.total) * across.total;
  for (int i = 0; i < size * wide * 3; ++i) {
    const hod::Taps rows = taps_at(down, i / 3 / wide), columns = taps_at(across, i / 3 % wide);
    const Sample* channel = image.red + i % 3 * image.channel_step;
    int64_t sum = 0;
    for (int y = rows.first; y <= rows.last; ++y)
      for (int x = columns.first; x <= columns.last; ++x)
        sum += int64_t(weight(rows, y)) * weight(columns, x) *
               hod::level(channel[y * image.row_step + x * image.pixel_step], image.levels);
    if (out[i] != (2 * sum + total) / (2 * total)) return false;
  }
  return true;
}

// Against the resize of the picture made pixel by pixel. Nothing follows a plane's last sample.
bool yuv_resize_is_exact(int chroma_step, int width, int top, int left, int size) {
  const int height = 37, pairs = (width + 1) / 2, row_shift = chroma_step < 4;
  const int luma_step = row_shift ? 1 : 2, row = row_shift ? width : 4 * pairs;
  const int chroma_row = chroma_step * pairs, chroma_rows = (height + row_shift) >> row_shift;
  const auto noise = [](size_t count) {
    std::vector<uint8_t> samples(count);
    for (uint8_t& sample : samples) sample = uint8_t(generator());
    return samples;
  };
  const auto first = noise(height * row), second = noise(chroma_rows * chroma_row);
  const auto third = noise(second.size());
  const uint8_t *y = first.data(), *u = row_shift ? second.data() : y + 1;
  const uint8_t* v = chroma_step == 1 ? third.data() : u + chroma_step / 2;
  const hod::YuvImage image{{y, row, luma_step}, {u, chroma_row, chroma_step},
                            {v, chroma_row, chroma_step}, row_shift,
                            {16, 9539, 14686, -1747, -4366, 17305},
                            top, left, height - top, width - left};

  std::vector<uint8_t> rgb;
  for (int down = top; down < height; ++down)
    for (int x = left; x < width; ++x) {
      const int at = (down >> row_shift) * chroma_row + x / 2 * chroma_step;
      const hod::Chroma chroma = hod::chroma_of(u[at], v[at], image.matrix);
      const short luma = hod::luma_of(y[down * row + x * luma_step], image.matrix);
      for (short part : {chroma.red, chroma.green, chroma.blue})
        rgb.push_back(hod::clipped(luma + part));
    }
  const int high = size ? size : image.height, wide = size ? 2 * size + 1 : image.width;
  std::vector<uint8_t> out(high * wide * 3), expected(out.size());
  hod::resize(image, high, wide, out.data());
  hod::resize(hod::Image<uint8_t>{rgb.data(), image.height, image.width, 3 * image.width, 3, 1, {}},
              high, wide, expected.data());
  return out == expected;
}

}  // namespace

int main() {
  int checks = 0, failures = 0;
  const auto check = [&](bool passed, const char* what) {
    ++checks;
    if (!passed) ++failures, std::printf("check %d failed: %s\n", checks, what);
  };
  for (int isa = 0; isa <= int(hod::best_isa()); ++isa) {
    hod::limit_isa(hod::Isa(isa));
    for (size_t count : {1, 63, 65, 4200})
      for (int dim : {1, 2, 16, 33})
        for (size_t k : {size_t(1), 1 + count / 20, count})
          check(search_is_exact(count, dim, k), "search");
    for (int channels : {1, 3, 4})
      for (int direction : {1, -1})
        for (int size : {1, 16, 100}) {
          check(resize_is_exact<uint8_t>(301, 77, channels, direction, size), "8-bit resize");
          check(resize_is_exact<uint16_t>(48, 131, channels, direction, size), "16-bit resize");
        }
    for (int chroma_step : {1, 2, 4})  // I420, NV12 and YUYV
      for (int width : {2, 128, 333})
        for (int corner : {0, 1})
          for (int size : {0, 1, 16, 100})  // 0 keeps the size
            check(yuv_resize_is_exact(chroma_step, width, 3 * corner, corner, size), "YUV resize");
    check(resize_is_exact<uint8_t>(3001, 3001, 1, 1, 2), "resize beyond 32-bit sums");
  }
  std::printf("%d of %d checks passed\n", checks - failures, checks);
  return failures != 0;
}
