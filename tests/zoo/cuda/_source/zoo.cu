// All of the zoo in one extension, so that it costs one build.
#include "elements.cuh"
#include "launches.cuh"
#include "rows.cuh"

#define OVER_ELEMENTS(name) m.def(#name, [](Tensor x, bool flawed) { return over_elements(name##_kernel, x, flawed); })
#define OVER_ROWS(name, reduces) m.def(#name, [](Tensor x, bool flawed) { return over_rows(name##_kernel, x, reduces, flawed); })

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  OVER_ELEMENTS(relu);
  OVER_ELEMENTS(sigmoid);
  OVER_ELEMENTS(halve);
  OVER_ELEMENTS(clamp);
  OVER_ELEMENTS(staged_negate);
  OVER_ELEMENTS(double);
  OVER_ELEMENTS(packed_negate);
  OVER_ELEMENTS(absolute);
  OVER_ROWS(max, true);
  OVER_ROWS(sum, true);
  OVER_ROWS(tree_sum, true);
  OVER_ROWS(softmax, false);
  m.def("multiply_dense", multiply_dense);
  m.def("half_negate", half_negate);
  m.def("dropout", dropout);
  m.def("scale", scale);
  m.def("half_sum", half_sum);
  m.def("add_total", add_total);
  m.def("copy_rows", copy_rows);
}
