// The arithmetic of one row, shared by the CPU and CUDA searches.
//
// A tangent v at the origin, with r = sqrt(c)|v|, becomes a point u = tanh(r/2) v/|v| of the
// Poincare ball and a weight w = cosh^2(r/2). Then sinh^2(sqrt(c) d / 2) = |u - u'|^2 w w', which
// float32 can evaluate for close neighbours, where acosh(-c<x,y>) cancels to nothing.
#pragma once

#include "native/shared.h"

namespace hod {

HOD_SHARED double squared_norm(const float* vector, int dim) {
  double sum = 0;
  for (int d = 0; d < dim; ++d) sum += double(vector[d]) * vector[d];
  return sum;
}

// u = scale * v. In double, so that u and w are each rounded once.
struct Ball {
  double scale;
  float weight;
};

HOD_SHARED Ball ball_of(double square, double sqrt_curvature) {
  const double norm = HOD_MATH(sqrt)(square);
  const double sinh_half = HOD_MATH(sinh)(sqrt_curvature * norm / 2);
  const double weight = 1 + sinh_half * sinh_half;
  return {norm > 0 ? sinh_half / (HOD_MATH(sqrt)(weight) * norm) : 0, float(weight)};
}

// Writes u and returns w.
HOD_SHARED float to_ball(const float* tangent, int dim, double sqrt_curvature, float* point) {
  const Ball ball = ball_of(squared_norm(tangent, dim), sqrt_curvature);
  for (int d = 0; d < dim; ++d) point[d] = float(ball.scale * tangent[d]);
  return ball.weight;
}

// Adds one coordinate's share of |u - u'|^2. Real is a float, or a vector of them, one per row.
template <class Real>
HOD_SHARED Real add_squared_gap(Real sum, Real row_coordinate, float query_coordinate) {
  const Real gap = query_coordinate - row_coordinate;
  return sum + gap * gap;
}

// Orders rows as their distances from one query do.
template <class Real>
HOD_SHARED Real ranking_key(Real squared_gap, Real row_weight) {
  return squared_gap * row_weight;
}

HOD_SHARED float key_to_distance(float key, float query_weight, double sqrt_curvature) {
  return float(2 * HOD_MATH(asinh)(HOD_MATH(sqrt)(double(key) * query_weight)) / sqrt_curvature);
}

// A key or distance above a row number. Floats that are not negative order as their bits do, so
// one integer comparison ranks by value and breaks ties by row.
using Neighbour = unsigned long long;

HOD_SHARED Neighbour make_neighbour(float value, unsigned row) {
  unsigned bits;
  HOD_MATH(memcpy)(&bits, &value, sizeof bits);
  return Neighbour(bits) << 32 | row;
}

HOD_SHARED float value_of(Neighbour neighbour) {
  const unsigned bits = unsigned(neighbour >> 32);
  float value;
  HOD_MATH(memcpy)(&value, &bits, sizeof value);
  return value;
}

HOD_SHARED unsigned row_of(Neighbour neighbour) { return unsigned(neighbour); }

}  // namespace hod
