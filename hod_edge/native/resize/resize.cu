// The resize on the GPU: the arithmetic of taps.h, so the same bytes as on the CPU.
#include "native/resize/taps.h"

namespace hod {

// Steps count bytes, and may be negative or zero.
struct Picture {
  const char* red;      // of the top left pixel
  const bool* ignored;  // for each output pixel, whether it is black instead; or null
  long long row_step, pixel_step, channel_step;
  int height, width, sample_bytes;
  int black, white;
};

// The picture is described in device memory, so that one captured launch serves every frame.
struct Resize {
  const Picture* picture;
  unsigned char* out;  // (height, width, 3)
  int height, width;
};

template <class Sample>
HOD_SHARED int level_at(const char* sample, Levels levels) {
  return level(*reinterpret_cast<const Sample*>(sample), levels);
}

template <class Sample>
HOD_SHARED int blend_row(const char* row, long long step, Taps taps, Levels levels) {
  int body = 0;
#pragma unroll 4
  for (int x = taps.first + 1; x < taps.last; ++x) body += level_at<Sample>(row + x * step, levels);
  return taps.head * level_at<Sample>(row + taps.first * step, levels) + taps.body * body +
         taps.tail * level_at<Sample>(row + taps.last * step, levels);
}

template <class Sample>
HOD_SHARED long long blend(const Picture& picture, int channel, Taps down, Taps across) {
  const Levels levels = make_levels(picture.black, picture.white);
  long long sum = 0;
  for (int y = down.first; y <= down.last; ++y) {
    const int ends = (y == down.first) * down.head + (y == down.last) * down.tail;
    const long long weight = y > down.first && y < down.last ? down.body : ends;
    const char* row = picture.red + y * picture.row_step + channel * picture.channel_step;
    sum += weight * blend_row<Sample>(row, picture.pixel_step, across, levels);
  }
  return sum;
}

}  // namespace hod

// A thread per output sample, so a warp reads one short stretch of each source row.
extern "C" __global__ void resize(hod::Resize job) {
  using namespace hod;
  const int sample = blockIdx.x * blockDim.x + threadIdx.x, pixel = sample / 3;
  if (pixel >= job.height * job.width) return;
  const Picture picture = *job.picture;
  if (picture.ignored && picture.ignored[pixel]) {
    job.out[sample] = 0;
    return;
  }
  const Axis down = make_axis(picture.height, job.height);
  const Axis across = make_axis(picture.width, job.width);
  const Taps rows = taps_at(down, pixel / job.width), columns = taps_at(across, pixel % job.width);
  const long long sum = picture.sample_bytes == 1
                            ? blend<unsigned char>(picture, sample % 3, rows, columns)
                            : blend<unsigned short>(picture, sample % 3, rows, columns);
  job.out[sample] = rounded_mean(double(sum), double(down.total) * across.total);
}
