// Labels with a plane of anchors per class (NCHW). A thread reads the labels of one pack of anchors
// and follows those anchors through many classes.
//
// When the plane's size is no multiple of the pack's, planes start at different alignments. Classes
// that are `period` apart share theirs, so a thread takes every period-th class, and only the first
// and last pack of a plane are partial.
#pragma once

#include "divider.cuh"
#include "evaluator.cuh"

namespace focal::cuda {

struct Planes {
  static constexpr int kSlots = 16;  // classes per read of the labels

  int period_log2;
  int64_t columns, groups, items;  // packs a plane; sets of classes; outer * groups * columns
  Divider<uint64_t> by_columns, by_groups;

  template <class E>
  static Planes plan(const Arguments& args, int64_t* threads) {
    int period_log2 = 0;
    while ((args.inner << period_log2) % E::size) ++period_log2;
    const int64_t period = 1 << period_log2, reach = period * kSlots;
    const int64_t columns = (args.inner + (period > 1 ? 2 * E::size - 2 : 0)) / E::size;
    const int64_t rest = args.middle % reach;
    const int64_t groups = args.middle / reach * period + (rest < period ? rest : period);
    *threads = args.outer * groups * columns;
    return {period_log2,
            columns,
            groups,
            *threads,
            Divider<uint64_t>::by(columns),
            Divider<uint64_t>::by(groups)};
  }

  template <class E>
  FOCAL_DEVICE void walk(E& e) const {
    for (int64_t item = grid_thread(); item < items; item += grid_threads()) follow(e, item);
  }

  template <class E>
  FOCAL_DEVICE void follow(E& e, int64_t item) const {
    const Arguments& args = e.args;
    const int64_t strip = by_columns(item), outer = by_groups(strip);
    const int group = strip - outer * groups, period = 1 << period_log2;
    const int first_class = (group & (period - 1)) + (group & -period) * kSlots;
    const int classes_left = (int(args.middle) - first_class + period - 1) >> period_log2;
    const int slots = classes_left < kSlots ? classes_left : kSlots;
    const int64_t plane = (outer * args.middle + first_class) * args.inner;
    const int64_t first = (plane & -E::size) + (item - strip * columns) * E::size;
    const int64_t position = first - plane, room = args.inner - position;
    if (room <= 0) return;
    const int64_t anchor = outer * args.inner + position;
    const uint32_t present = low_bits(room < E::size ? int(room) : E::size) &
                             kAllLanes << (position < 0 ? int(-position) : 0);

    // Multiplying by this repeats one pack's bits for every pack.
    constexpr uint32_t repeat = low_bits(E::packs * E::size) / low_bits(E::size);
    Span span = {first, args.inner << period_log2, 0, 0, present == low_bits(E::size)};
    uint4 logits[E::packs];
    const auto load = [&](int slot) {
      span.packs = slots - slot < E::packs ? slots - slot : E::packs;
      span.present = present * repeat & low_bits(span.packs * E::size);
      load_packs<typename E::T>(args.logits, span, logits);
    };
    load(0);  // in flight together with the labels

    uint32_t special = 0;
    visit_labels(args.targets, [&](auto* labels) {
      FOCAL_UNROLL
      for (int i = 0; i < E::size; ++i) {
        const int64_t label = present >> i & 1 ? labels[anchor + i] : args.background;
        special |= uint32_t(label != args.background) << i;
      }
    });
    typename E::Values anchor_weights;
    FOCAL_UNROLL
    for (int i = 0; i < E::size; ++i)
      anchor_weights.at[i] = present >> i & 1 ? e.anchor_weight(anchor + i) : 0;

    uint32_t ignored = ~present & low_bits(E::size);
    __uint128_t positives = 0;  // bit slot * size + i
    for (; special; special &= special - 1) {
      const int i = __ffs(special) - 1;
      const int64_t label = read_label(args.targets, anchor + i);
      const uint32_t ahead = int(label) - first_class;
      if (!is_class(args, label)) {
        e.check_ignored(label, anchor + i);
        ignored |= 1u << i;
      } else if (ahead % period == 0 && ahead >> period_log2 < kSlots) {
        positives |= __uint128_t{1} << ((ahead >> period_log2) * E::size + i);
      }
    }

    for (int slot = 0;;) {
      const auto class_of = [&](int p) { return first_class + ((slot + p) << period_log2); };
      uint32_t positive = uint32_t(positives) & low_bits(E::packs * E::size);
      e.evaluate_span(span, logits, nullptr, ignored * repeat | positive, [&](int p) {
        typename E::Values weights;
        const auto class_weight = e.class_weight(class_of(p));
        FOCAL_UNROLL
        for (int i = 0; i < E::size; ++i) weights.at[i] = anchor_weights.at[i] * class_weight;
        return weights;
      });
      for (; positive; positive &= positive - 1) {
        const int bit = __ffs(positive) - 1, p = bit / E::size, i = bit % E::size;
        e.evaluate_labelled(span.first + p * span.stride + i, anchor + i, class_of(p));
      }
      slot += E::packs;
      if (slot >= slots) break;
      positives >>= E::packs * E::size;
      span.first += E::packs * span.stride;
      load(slot);
    }
  }
};

}  // namespace focal::cuda
