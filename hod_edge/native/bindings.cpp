// hod_edge._native. Its only callers are in search/ and frames/, which check values.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>

#include "native/resize/resize.h"
#include "native/search/index.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace {

template <class T>
using Matrix = nb::ndarray<T, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Tangents = Matrix<const float>;
using Pixels = nb::ndarray<nb::ro, nb::ndim<3>, nb::device::cpu>;
using Samples = nb::ndarray<const uint8_t, nb::ndim<2>, nb::device::cpu>;
using Picture = nb::ndarray<uint8_t, nb::shape<-1, -1, 3>, nb::c_contig, nb::device::cpu>;

int64_t first_row_beyond(const Tangents& tangents, double norm) {
  const size_t dim = tangents.shape(1);
  for (size_t row = 0; row < tangents.shape(0); ++row)
    if (!(hod::squared_norm(tangents.data() + row * dim, int(dim)) <= norm * norm)) return row;
  return -1;
}

void build(hod::Index* index, const Tangents& tangents, double curvature) {
  nb::gil_scoped_release release;
  new (index) hod::Index(tangents.data(), tangents.shape(0), int(tangents.shape(1)), curvature);
}

void search(const hod::Index& index, const Tangents& queries, size_t threads,
            const Matrix<float>& distances, const Matrix<int64_t>& rows) {
  nb::gil_scoped_release release;
  index.search(queries.data(), queries.shape(0), rows.shape(1), threads, distances.data(),
               rows.data());
}

template <class Sample>
void resize_samples(const Pixels& pixels, const Picture& out, hod::Levels levels) {
  const hod::Image<Sample> image{static_cast<const Sample*>(pixels.data()),
                                 int(pixels.shape(0)),
                                 int(pixels.shape(1)),
                                 ptrdiff_t(pixels.stride(0)),
                                 ptrdiff_t(pixels.stride(1)),
                                 pixels.shape(2) == 1 ? 0 : int(pixels.stride(2)),
                                 levels};
  nb::gil_scoped_release release;
  hod::resize(image, int(out.shape(0)), int(out.shape(1)), out.data());
}

void resize(const Pixels& pixels, const Picture& out, int black, int white) {
  const hod::Levels levels = hod::make_levels(black, white);
  if (pixels.dtype() == nb::dtype<uint8_t>()) return resize_samples<uint8_t>(pixels, out, levels);
  if (pixels.dtype() == nb::dtype<uint16_t>()) return resize_samples<uint16_t>(pixels, out, levels);
  throw nb::type_error("pixels must be uint8 or uint16");
}

hod::Plane plane_of(const Samples& samples) {
  return {samples.data(), ptrdiff_t(samples.stride(0)), ptrdiff_t(samples.stride(1))};
}

void resize_yuv(const Samples& y, const Samples& u, const Samples& v, int row_shift,
                std::array<short, 6> gains, std::array<int, 4> window, const Picture& out) {
  const hod::YuvMatrix matrix{gains[0], gains[1], gains[2], gains[3], gains[4], gains[5]};
  const hod::YuvImage image{plane_of(y), plane_of(u), plane_of(v), row_shift, matrix,
                            window[0],   window[1],   window[2],   window[3]};
  nb::gil_scoped_release release;
  hod::resize(image, int(out.shape(0)), int(out.shape(1)), out.data());
}

}  // namespace

NB_MODULE(_native, module) {
  nb::enum_<hod::Isa>(module, "Isa")
      .value("baseline", hod::Isa::baseline)
      .value("avx2", hod::Isa::avx2)
      .value("avx512", hod::Isa::avx512);
  module.def("active_isa", hod::active_isa);
  module.def("limit_isa", hod::limit_isa, "limit"_a);

  nb::class_<hod::Index>(module, "Index")
      .def("__init__", build, "tangents"_a, "curvature"_a)
      .def("search", search, "queries"_a, "threads"_a, "distances"_a.noconvert(),
           "rows"_a.noconvert())
      .def_static("nbytes", hod::Index::nbytes, "count"_a, "dim"_a);
  module.def("first_row_beyond", first_row_beyond, "tangents"_a, "norm"_a);

  module.def("resize", resize, "pixels"_a.noconvert(), "out"_a.noconvert(), "black"_a, "white"_a);
  module.def("resize_yuv", resize_yuv, "y"_a.noconvert(), "u"_a.noconvert(), "v"_a.noconvert(),
             "row_shift"_a, "matrix"_a, "window"_a, "out"_a.noconvert());
}
