// Finds the few logits of a block that are not plain negatives.
#pragma once

#include "../validity.h"
#include "staging.h"

namespace focal::cpu {
namespace {

// Calls `use(i)` for each i below `count` where `test(i)`. The tests vectorise, and groups with no
// hit cost one branch.
template <class Test, class Use>
void for_each_hit(int count, Test test, Use use) {
  constexpr int kGroup = 32;
  for (int first = 0; first < count; first += kGroup) {
    uint32_t hits = 0;
    if (first + kGroup <= count) {
      uint64_t wide = 0;
#pragma omp simd reduction(| : wide)
      for (int64_t i = 0; i < kGroup; ++i) wide |= uint64_t(test(first + i)) << i;
      hits = uint32_t(wide);
    } else {
      for (int i = 0; first + i < count; ++i) hits |= uint32_t(test(first + i)) << i;
    }
    for (; hits; hits &= hits - 1) use(first + __builtin_ctz(hits));
  }
}

// Calls `positive(position, anchor)` for each labelled class in the block, and
// `unlabelled(position, length, anchor, label)` for each run of an anchor that is ignored or bad.
template <class Positive, class Unlabelled>
void for_each_special(const Arguments& args, Block block, Positive positive,
                      Unlabelled unlabelled) {
  const int64_t classes = args.middle, background = args.background;
  visit_labels(args.targets, [&](auto* labels) {
    if (args.inner == 1) {
      const int64_t first = block.begin / classes, last = (block.begin + block.size - 1) / classes;
      const auto* row_labels = labels + first;
      for_each_hit(
          int(last - first + 1), [=](int64_t row) { return row_labels[row] != background; },
          [&](int row) {
            const int64_t label = row_labels[row], start = (first + row) * classes - block.begin;
            if (!is_class(args, label)) {
              const int from = int(std::max<int64_t>(start, 0));
              const int to = int(std::min<int64_t>(start + classes, block.size));
              unlabelled(from, to - from, first + row, label);
            } else if (uint64_t(start + label) < uint64_t(block.size)) {
              positive(int(start + label), first + row);
            }
          });
      return;
    }
    for_each_run(classes, args.inner, block,
                 [&](int at, int length, int64_t o, int64_t k, int64_t i) {
                   const int64_t first = o * args.inner + i;
                   const auto* run_labels = labels + first;
                   for_each_hit(
                       length,
                       [=](int64_t j) {
                         const int64_t label = run_labels[j];
                         return (label == k) |
                                ((label != background) & (uint64_t(label) >= uint64_t(classes)));
                       },
                       [&](int j) {
                         if (run_labels[j] == k)
                           positive(at + j, first + j);
                         else
                           unlabelled(at + j, 1, first + j, run_labels[j]);
                       });
                 });
  });
}

}  // namespace
}  // namespace focal::cpu
