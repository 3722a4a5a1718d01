// The contract between Python and the kernels. Everything is contiguous and already checked.
#pragma once

#include <cstdint>

namespace focal {

enum class DType { Float16, BFloat16, Float32, Float64, UInt8, Int8, Int16, Int32, Int64, Bool };

// The first three take one label per anchor, the last two one target per logit.
enum class Loss { Focal, Quality, Varifocal, DenseFocal, Gaussian };

enum class Stage {
  Forward,   // writes the loss and, if `gradient` is given, the gradient for the expected upstream
  Backward,  // writes the gradient
  Settle,    // `gradient` holds what Forward wrote: keep it, rescale it or write it again
};

// Absent when `data` is null.
struct Array {
  void* data;
  DType dtype;
};

// What Forward used. Backward reads this and never the user's tensors, which may have changed.
struct Record {
  double expected_upstream;  // 0 when unknown
  double divisor;
};

template <class Real>
struct Coefficients {
  Real positive_weight;
  Real negative_weight;
  Real gamma;
  Real slope_gamma;  // gamma as it enters a negative's gradient: 0 detaches the modulator
  Real smoothing;    // how far each hard target moves towards the other
  Real beta;         // the Gaussian loss's exponent of 1 - heatmap
};

// "Real" below is double for fp64 logits and float for the rest.
struct Arguments {
  Stage stage;
  Loss loss;
  Coefficients<double> coefficients;

  // With labels, `middle` is the class axis. With targets, the split serves `weight` alone.
  int64_t outer, middle, inner;
  int64_t weight_strides[3];
  int64_t background, ignore;  // equal when nothing is ignored

  Array logits;
  Array targets;       // int32 or int64 labels [outer, inner], or any dtype shaped like the logits
  Array scores;        // Real, shaped like the labels
  Array class_weight;  // Real [middle]
  Array weight;        // Real, at `weight_strides`; or any dtype, if `weight_per_logit`
  bool weight_per_logit;  // with dense targets only

  double divisor;  // times `normalizer`, if there is one
  Array normalizer;
  double expected_upstream;  // Forward uses `upstream` instead, if there is one
  Array upstream;
  bool upstream_per_logit;

  Array total;     // one Real
  Array losses;    // one per logit, of the logits' dtype or Real
  Array gradient;  // of the logits' dtype
  Record* record;
};

}  // namespace focal
