// Labels with the class axis innermost. A warp takes a flat tile, whatever the row length, and
// reads the labels of the rows that the tile touches once. Most tiles hold only background.
#pragma once

#include "divider.cuh"
#include "evaluator.cuh"

namespace focal::cuda {

struct Rows {
  Divider<uint32_t> near_row;  // by the number of classes, within a tile
  Divider<uint64_t> far_row;

  template <class E>
  static Rows plan(const Arguments& args, int64_t* threads) {
    *threads = (args.outer * args.middle + E::tile - 1) / E::tile * kWarp;
    return {Divider<uint32_t>::by(args.middle), Divider<uint64_t>::by(args.middle)};
  }

  struct Tile {
    int64_t row;      // of the first logit
    uint32_t column;  // likewise
    int size, rows;
  };

  // A bit for each logit of a lane's span.
  struct Marks {
    uint32_t ignored, positive;
  };

  template <class E>
  FOCAL_DEVICE void walk(E& e) const {
    const Arguments& args = e.args;
    const int64_t count = args.outer * args.middle;
    const uint32_t classes = args.middle, step = grid_threads() / kWarp * E::tile;
    const uint32_t step_rows = far_row(step), step_columns = step - step_rows * classes;
    int64_t begin = grid_thread() / kWarp * E::tile;
    Tile tile;
    tile.row = far_row(begin);
    tile.column = begin - tile.row * classes;
    for (; begin < count; begin += step) {
      tile.size = count - begin < E::tile ? int(count - begin) : E::tile;
      const Span span = tile_span<E::size, E::packs>(begin, tile.size);
      uint4 logits[E::packs];
      load_packs<typename E::T>(args.logits, span, logits);
      tile.rows = near_row(tile.column + tile.size - 1) + 1;
      const bool special = any_special(args, tile);
      const auto weigh = [&](int p) { return pack_weights(e, tile, p); };

      // The headline kernel is worth a second copy of the loop, with no selects in it.
      constexpr bool unmasked_copy =
          E::formula == Formula::HardSquare && !E::weighted && sizeof(typename E::T) == 2;
      if (unmasked_copy && !special && span.whole) {
        e.evaluate_span({span.first, span.stride, E::packs, kAllLanes, true}, logits, nullptr, 0,
                        weigh);
      } else {
        const Marks marks = special ? mark(e, tile) : Marks{};
        e.evaluate_span(span, logits, nullptr, marks.ignored | marks.positive | ~span.present,
                        weigh);
        for (uint32_t left = marks.positive; left; left &= left - 1) {
          const int bit = __ffs(left) - 1;
          const uint32_t at = (bit / E::size * kWarp + lane_index()) * E::size + bit % E::size;
          const uint32_t row = near_row(tile.column + at);
          e.evaluate_labelled(begin + at, tile.row + row, tile.column + at - row * classes);
        }
      }

      tile.row += step_rows;
      tile.column += step_columns;
      if (tile.column >= classes) tile.column -= classes, ++tile.row;
    }
  }

  static FOCAL_DEVICE bool any_special(const Arguments& args, const Tile& tile) {
    uint64_t differences = 0;
    visit_labels(args.targets, [&](auto* labels) {
      // Reading the last label again is cheaper than a branch.
      const auto look = [first = labels + tile.row, last = tile.rows - 1, &args](int row) {
        return first[row < last ? row : last] ^ args.background;
      };
      differences = look(lane_index());
      // Short rows have many labels a tile: keep several loads in flight.
      constexpr int batch = 5;
      FOCAL_NO_UNROLL
      for (int done = kWarp; done < tile.rows; done += batch * kWarp) {
        FOCAL_UNROLL
        for (int i = 0; i < batch; ++i) differences |= look(done + i * kWarp + lane_index());
      }
    });
    return __any_sync(kAllLanes, differences != 0);
  }

  // The lane that reads a label is not the one that holds its logits: pass bits in shared memory.
  template <class E>
  static FOCAL_DEVICE Marks mark(E& e, const Tile& tile) {
    const Arguments& args = e.args;
    Marks* words = block_shared<Pack<Marks, kMaxThreads>>().at + threadIdx.x / kWarp * kWarp;
    words[lane_index()] = {};
    __syncwarp();
    FOCAL_NO_UNROLL
    for (int row = lane_index(); row < tile.rows; row += kWarp) {
      const int64_t label = read_label(args.targets, tile.row + row);
      if (label == args.background) continue;
      const int classes = args.middle, start = row * classes - int(tile.column);
      if (is_class(args, label)) {
        const uint32_t at = start + int(label);
        if (at < uint32_t(tile.size)) atomicOr(&words[at / 32].positive, 1u << at % 32);
        continue;
      }
      e.check_ignored(label, tile.row + row);
      const int end = start + classes < tile.size ? start + classes : tile.size;
      FOCAL_NO_UNROLL
      for (int at = start < 0 ? 0 : start; at < end; at = (at | 31) + 1) {
        const int reach = end - (at & ~31);
        atomicOr(&words[at / 32].ignored, low_bits(reach < 32 ? reach : 32) & kAllLanes << at % 32);
      }
    }
    __syncwarp();
    Marks marks = {};
    FOCAL_UNROLL
    for (int p = 0; p < E::packs; ++p) {
      const uint32_t at = lane_index() * E::size;
      const Marks word = words[p * E::size + at / 32];
      marks.ignored |= (word.ignored >> at % 32 & low_bits(E::size)) << p * E::size;
      marks.positive |= (word.positive >> at % 32 & low_bits(E::size)) << p * E::size;
    }
    __syncwarp();  // before a later tile clears the words
    return marks;
  }

  template <class E>
  FOCAL_DEVICE typename E::Values pack_weights(const E& e, const Tile& tile, int p) const {
    const uint32_t classes = e.args.middle, last = tile.rows - 1;
    const uint32_t at = tile.column + (p * kWarp + lane_index()) * E::size;
    const uint32_t row = near_row(at);
    const uint32_t column = at - row * classes;
    // Rows past the end of the input belong to absent logits.
    const auto row_weight = [&](uint32_t r) {
      return e.anchor_weight(tile.row + (r < last ? r : last));
    };
    typename E::Values weights;
    if (classes >= E::size) {  // the pack touches two rows at most
      const int split = classes - column;
      if (e.args.weight.data) {
        const auto before = row_weight(row), after = row_weight(row + 1);
        FOCAL_UNROLL
        for (int i = 0; i < E::size; ++i) weights.at[i] = i < split ? before : after;
      } else {
        FOCAL_UNROLL
        for (int i = 0; i < E::size; ++i) weights.at[i] = 1;
      }
      if (const auto* by_class = static_cast<const typename E::Real*>(e.args.class_weight.data)) {
        FOCAL_UNROLL
        for (int i = 0; i < E::size; ++i)
          weights.at[i] *= (by_class + (i < split ? int(column) : -split))[i];
      }
    } else {
      FOCAL_UNROLL
      for (int i = 0; i < E::size; ++i) {
        const uint32_t own = near_row(at + i);
        weights.at[i] = row_weight(own) * e.class_weight(at + i - own * classes);
      }
    }
    return weights;
  }
};

}  // namespace focal::cuda
