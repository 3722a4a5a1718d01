// One block, from its logits to its gradient: evaluate every logit with the hot formula, overwrite
// the special ones, apply the weights, and only then add up.
#pragma once

#include "../formulas.h"
#include "../scaling.h"
#include "cpu.h"
#include "specials.h"

namespace focal::cpu {
namespace {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class Real>
class BlockKernel {
 public:
  int64_t first_bad = kAllValid;

  BlockKernel(const Arguments& args, const Scaling<Real>& scaling)
      : args_(args), scaling_(scaling), coefficients_(rounded<Real>(args.coefficients)) {}

  // Returns the sum of the block's weighted losses, when a total is wanted.
  template <Formula formula>
  double run(Block block) {
    block_ = block;
    logits_ = stage_in(args_.logits, block, logit_buffer_);
    losses_ = staging_for(args_.losses, block, loss_buffer_);
    gradient_ = staging_for(args_.gradient, block, gradient_buffer_);
    weights_ = stage_weights();
    upstream_ =
        args_.upstream_per_logit ? stage_in(args_.upstream, block, upstream_buffer_) : nullptr;
    if (upstream_ && !takes_targets(formula) && !weights_) {
      // An ignored logit stays 0 under a NaN upstream by way of a weight of 0.
      std::fill_n(weight_buffer_, block.size, Real(1));
      weights_ = weight_buffer_;
    }

    if constexpr (takes_targets(formula)) {
      evaluate_targets<formula>();
    } else {
      evaluate_all<formula>(nullptr);
      overwrite_specials();
    }
    if (weights_ || upstream_) apply_weights();
    stage_out(args_.losses, block, losses_);
    stage_out(args_.gradient, block, gradient_);
    return args_.total.data ? sum_losses() : 0;
  }

 private:
  Real loss_scale() const { return args_.losses.data ? scaling_.loss : 1; }

  // With weights, the scales wait for `apply_weights`: the second must come last.
  Real second_scale() const { return weights_ ? 1 : scaling_.second; }

  const Real* stage_weights() {
    const Real* weights = nullptr;
    if (args_.weight.data) {
      if (args_.weight_per_logit) return stage_in(args_.weight, block_, weight_buffer_);
      stage_broadcast(args_, args_.weight, args_.weight_strides, block_, weight_buffer_);
      weights = weight_buffer_;
    }
    if (args_.class_weight.data) {
      stage_broadcast(args_, args_.class_weight, {0, 1, 0}, block_,
                      weights ? spare_ : weight_buffer_);
      if (weights) {
        for (int i = 0; i < block_.size; ++i) weight_buffer_[i] *= spare_[i];
      }
      weights = weight_buffer_;
    }
    return weights;
  }

  template <Formula formula>
  void evaluate_all(const Real* targets) {
    if (!args_.gradient.data) return evaluate_loop<formula, false>(targets);
    return evaluate_loop<formula, true>(targets);
  }

  template <Formula formula, bool with_gradient>
  __attribute__((noinline)) void evaluate_loop(const Real* targets) {
    const Coefficients<Real> c = coefficients_;
    const Real factor = left_out_factor<formula>(c);
    const Real scale = loss_scale() * factor, first = scaling_.first * factor,
               second = second_scale();
    const Real* logits = logits_;
    Real *losses = losses_, *gradient = gradient_;
    const int size = block_.size;
    const auto term_at = [&](int i) __attribute__((always_inline)) {
      return evaluate<formula, Precision::Fine>(c, logits[i],
                                                takes_targets(formula) ? targets[i] : 0);
    };
    const auto store = [&](int i, Term<Real> term) __attribute__((always_inline)) {
      losses[i] = term.loss() * scale;
      if (with_gradient) gradient[i] = scaled_gradient<Real>(term.slope(), first, second);
    };
    // One vector's operations wait on each other, so four vectors are interleaved.
    constexpr int lanes = kVectorBytes / sizeof(Real);
    int done = 0;
    for (; done + 4 * lanes <= size; done += 4 * lanes) {
#pragma GCC ivdep
      for (int lane = 0; lane < lanes; ++lane) {
        const int i = done + lane;
        const Term<Real> a = term_at(i), b = term_at(i + lanes);
        const Term<Real> d = term_at(i + 2 * lanes), e = term_at(i + 3 * lanes);
        store(i, a), store(i + lanes, b), store(i + 2 * lanes, d), store(i + 3 * lanes, e);
      }
    }
#pragma GCC ivdep
    for (int i = done; i < size; ++i) store(i, term_at(i));
  }

  template <Formula formula>
  void evaluate_targets() {
    const Real* targets = stage_in(args_.targets, block_, target_buffer_);
    const int size = block_.size;
    BitsOf<Real> highest = 0;
    for (int i = 0; i < size; ++i) highest = std::max(highest, bit_cast<BitsOf<Real>>(targets[i]));
    if (!surely_in_range<Real>(highest)) {
      for_each_hit(
          size, [=](int64_t i) { return out_of_range(targets[i]); },
          [&](int i) { report_bad(i, block_.begin + i); });
      for (int i = 0; i < size; ++i) target_buffer_[i] = admitted(targets[i]);
      targets = target_buffer_;
    }
    // One-hot targets leave most blocks with negatives alone, which have a cheaper formula.
    if (highest == 0 && coefficients_.negative_weight != 0) {
      if (coefficients_.gamma == 0) return evaluate_all<Formula::HardPlain>(nullptr);
      if (coefficients_.gamma == 2) return evaluate_all<Formula::HardSquare>(nullptr);
      return evaluate_all<Formula::HardPower>(nullptr);
    }
    evaluate_all<formula>(targets);
  }

  // Gathers the positives, so that their formula vectorises too.
  void overwrite_specials() {
    int count = 0;
    Real *logits = spare_, *scores = target_buffer_;
    for_each_special(
        args_, block_,
        [&](int at, int64_t anchor) {
          positions_[count] = at;
          logits[count] = logits_[at];
          scores[count] = 0;
          if (args_.scores.data) {
            const Real score = static_cast<const Real*>(args_.scores.data)[anchor];
            if (out_of_range(score)) report_bad(at, anchor);
            scores[count] = admitted(score);
          }
          ++count;
        },
        [&](int from, int length, int64_t anchor, int64_t label) {
          const bool ignored = label == args_.ignore;
          for (int at = from; at < from + length; ++at) {
            losses_[at] = gradient_[at] = ignored ? 0 : not_a_number<Real>();
            if (!ignored)
              report_bad(at, anchor);
            else if (weights_)
              weight_buffer_[at] = 0;
          }
        });
    if (count == 0) return;
    // A whole vector costs less than a few scalars.
    const int padded = (count + kPadding - 1) / kPadding * kPadding;
    std::fill_n(logits + count, kPadding, Real(0));
    std::fill_n(scores + count, kPadding, Real(0));
    const Coefficients<Real> c = coefficients_;
    visit_label_loss(args_.loss, [&](auto loss) {
#pragma GCC ivdep
      for (int i = 0; i < padded; ++i) {
        const Term<Real> term = evaluate_positive<loss()>(c, logits[i], scores[i]);
        logits[i] = term.loss();
        scores[i] = term.slope();
      }
    });
    for (int i = 0; i < count; ++i) {
      losses_[positions_[i]] = logits[i] * loss_scale();
      gradient_[positions_[i]] = scaled_gradient<Real>(scores[i], scaling_.first, second_scale());
    }
  }

  void apply_weights() {
    const Real *weights = weights_, *upstream = upstream_;
    Real *losses = losses_, *gradient = gradient_;
    const Real second = scaling_.second;
    const int size = block_.size;
    if (upstream) {
      for (int i = 0; i < size; ++i) gradient[i] *= upstream[i];
    }
    if (!weights) return;
    if (args_.stage == Stage::Forward) {
      for (int i = 0; i < size; ++i) losses[i] = weights[i] == 0 ? 0 : losses[i] * weights[i];
    }
    if (args_.gradient.data) {
      for (int i = 0; i < size; ++i) {
        gradient[i] = weights[i] == 0 ? 0 : scaled_gradient<Real>(gradient[i], weights[i], second);
      }
    }
  }

  double sum_losses() {
    constexpr int kLanes = 32;
    std::fill_n(loss_buffer_ + block_.size, kLanes, Real(0));
    Real lanes[kLanes] = {};
    for (int first = 0; first < block_.size; first += kLanes) {
#pragma omp simd
      for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += loss_buffer_[first + lane];
    }
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int lane = 0; lane < kLanes; ++lane) sum += lanes[lane];
    return sum;
  }

  void report_bad(int at, int64_t index) {
    if (!weights_ || weights_[at] != 0) first_bad = std::min(first_bad, index);
  }

  static constexpr int kPadding = 8;
  static constexpr int kRoom = kBlock + 48;  // for padding, and to stagger the cache sets

  const Arguments& args_;
  const Scaling<Real> scaling_;
  const Coefficients<Real> coefficients_;
  Block block_;
  const Real *logits_, *weights_, *upstream_;
  Real *losses_, *gradient_;
  alignas(64) Real logit_buffer_[kRoom], target_buffer_[kRoom], weight_buffer_[kRoom],
      upstream_buffer_[kRoom], loss_buffer_[kRoom], gradient_buffer_[kRoom], spare_[kRoom];
  int positions_[kBlock];
};

}  // namespace
}  // namespace focal::cpu
