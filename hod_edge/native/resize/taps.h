// The arithmetic of the resize, shared by the CPU and CUDA.
//
// Weights are whole numbers and sums are exact, so the order of summing cannot matter: every
// device and every memory layout gives the same bytes.
#pragma once

#include "native/shared.h"

namespace hod {

// `source` pixels stretched to `target`, which is the ratio span : unit in lowest terms.
struct Axis {
  int source, target;
  int span, unit;
  int total;  // of the weights of any one output pixel
};

// An output pixel is head * [first] + body * (all between) + tail * [last], over the axis's total.
struct Taps {
  int first, last;
  int head, body, tail;
};

HOD_SHARED Axis make_axis(int source, int target) {
  int divisor = source;
  for (int rest = target; rest != 0;) {
    const int next = divisor % rest;
    divisor = rest;
    rest = next;
  }
  const int span = source / divisor, unit = target / divisor;
  return {source, target, span, unit, source >= target ? span : 2 * unit};
}

// A source pixel is `unit` long and an output pixel `span`; each weight is an overlap.
HOD_SHARED Taps area_taps(Axis axis, int index) {
  const long long start = 1LL * index * axis.span, end = start + axis.span;
  const long long first = start / axis.unit, last = (end - 1) / axis.unit;
  const int head = int((first + 1) * axis.unit - start);
  const int tail = last > first ? int(end - last * axis.unit) : 0;
  return {int(first), int(last), head, axis.unit, tail};
}

// Pixel centres lie at halves, and the edge pixels extend outwards.
HOD_SHARED Taps bilinear_taps(Axis axis, int index) {
  const long long centre = (2LL * index + 1) * axis.span - axis.unit;
  const int first = centre > 0 ? int(centre / axis.total) : 0;
  const int tail = centre > 0 ? int(centre % axis.total) : 0;
  return {first, first + 1 < axis.source ? first + 1 : first, axis.total - tail, 0, tail};
}

HOD_SHARED Taps taps_at(Axis axis, int index) {
  return axis.source >= axis.target ? area_taps(axis, index) : bilinear_taps(axis, index);
}

// Takes the 16-bit values from black to black + range onto 0 to 255.
struct Levels {
  unsigned short black, range;
  unsigned short gain_high, gain_low;  // the halves of gain = ceil(255 * 2^24 / range)
};

HOD_SHARED Levels make_levels(int black, int white) {
  typedef unsigned short Half;
  const unsigned range = white - black, gain = ((255u << 24) + range - 1) / range;
  return {Half(black), Half(range), Half(gain >> 16), Half(gain)};
}

// A sample on the scale 0 to 255.
HOD_SHARED unsigned char level(unsigned char sample, Levels) { return sample; }

// (clamp(sample - black, 0, range) * gain + 2^23) >> 24, in steps that fit 16-bit vector lanes.
HOD_SHARED unsigned short level(unsigned short sample, Levels levels) {
  typedef unsigned short Half;
  const Half above = Half((sample > levels.black ? sample : levels.black) - levels.black);
  const Half within = above < levels.range ? above : levels.range;
  const Half carried = Half(unsigned(within) * levels.gain_low >> 16);
  return Half(Half(within * levels.gain_high) + carried + 128) >> 8;
}

// sum / total with halves rounded up, where total is the product of both axes' totals. The extra
// quarter keeps whole quotients clear of the error in the reciprocal.
HOD_SHARED unsigned char rounded_mean(double sum, double total) {
  return (unsigned char)int((sum + (total / 2 + 0.25)) * (1 / total));
}

}  // namespace hod
