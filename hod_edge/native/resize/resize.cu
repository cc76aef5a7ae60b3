// The resize on the GPU: the arithmetic of taps.h, so the same bytes as on the CPU.
#include "native/resize/taps.h"
#include "native/resize/yuv.h"

namespace hod {

// Along one axis, pixel i has the chroma sample (phase + i) >> shift.
struct Subsampling {
  long long u_step, v_step;
  int phase, shift;
};

struct ChromaPlanes {
  const unsigned char *u, *v;  // of the top left pixel; null in an RGB picture
  Subsampling down, across;
  YuvMatrix matrix;
};

// Steps count bytes, and may be negative or zero.
struct Picture {
  const char* red;      // of the top left pixel; Y in a YUV picture
  const bool* ignored;  // for each output pixel, whether it is black instead; or null
  long long row_step, pixel_step, channel_step;
  int height, width, sample_bytes;
  int black, white;
  ChromaPlanes chroma;
};

// The picture is described in device memory, so that one captured launch serves every frame.
struct Resize {
  const Picture* picture;
  unsigned char* out;  // (height, width, 3)
  int height, width;
};

template <class Sample>
HOD_SHARED int rgb_at(const Picture& picture, Levels levels, int y, int x, int channel) {
  const char* pixel = picture.red + y * picture.row_step + x * picture.pixel_step;
  return level(*reinterpret_cast<const Sample*>(pixel + channel * picture.channel_step), levels);
}

HOD_SHARED int converted_at(const Picture& picture, int y, int x, int channel) {
  const ChromaPlanes& planes = picture.chroma;
  const Subsampling down = planes.down, across = planes.across;
  const int row = (down.phase + y) >> down.shift, column = (across.phase + x) >> across.shift;
  const Chroma chroma = chroma_of(planes.u[row * down.u_step + column * across.u_step],
                                  planes.v[row * down.v_step + column * across.v_step],
                                  planes.matrix);
  const short luma = luma_of(rgb_at<unsigned char>(picture, {}, y, x, 0), planes.matrix);
  return clipped(luma + (channel == 0 ? chroma.red : channel == 1 ? chroma.green : chroma.blue));
}

template <class Read>
HOD_SHARED long long blend(Taps down, Taps across, Read at) {
  long long sum = 0;
  for (int y = down.first; y <= down.last; ++y) {
    const int ends = (y == down.first) * down.head + (y == down.last) * down.tail;
    const long long weight = y > down.first && y < down.last ? down.body : ends;
    int body = 0;
#pragma unroll 4
    for (int x = across.first + 1; x < across.last; ++x) body += at(y, x);
    sum += weight * (across.head * at(y, across.first) + across.body * body +
                     across.tail * at(y, across.last));
  }
  return sum;
}

HOD_SHARED long long blend(const Picture& picture, int channel, Taps down, Taps across) {
  const Levels levels = make_levels(picture.black, picture.white);
  const auto yuv = [&](int y, int x) { return converted_at(picture, y, x, channel); };
  const auto byte = [&](int y, int x) {
    return rgb_at<unsigned char>(picture, levels, y, x, channel);
  };
  const auto word = [&](int y, int x) {
    return rgb_at<unsigned short>(picture, levels, y, x, channel);
  };
  if (picture.chroma.u) return blend(down, across, yuv);
  return picture.sample_bytes == 1 ? blend(down, across, byte) : blend(down, across, word);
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
  const long long sum = blend(picture, sample % 3, rows, columns);
  job.out[sample] = rounded_mean(double(sum), double(down.total) * across.total);
}
