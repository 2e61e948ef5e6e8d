// The log loss's derivatives. These follow src/shardfit/trees/training/objectives.py step by step.
#include "../common/criteria.h"
#include "../common/kernel.h"

namespace shardfit {
namespace {

constexpr int64_t kTaskRows = 1024;
constexpr int64_t kLanes = 32;  // rows worked side by side, to hide the series' long chain

// In place, by the recipe of src/shardfit/trees/kernels/numerics.py.
void Exponentiate(double* values, int64_t size) {
  for (const double* end = values + size; values < end; values += kLanes) {
    double rest[kLanes], scale[kLanes], series[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      const double at_least = values[lane] < -60 ? -60 : values[lane];
      const double x = at_least > 60 ? 60 : at_least;
      const double doublings = std::floor(Sealed(x * (1 / M_LN2)) + 0.5);
      rest[lane] = x - Sealed(doublings * M_LN2);
      scale[lane] = PowerOfTwo(int32_t(doublings));
      series[lane] = 1.0 / 362880;
    }
#pragma GCC unroll 9
    for (const double factorial : {40320, 5040, 720, 120, 24, 6, 2, 1, 1}) {
      for (int lane = 0; lane < kLanes; ++lane) {
        series[lane] = Sealed(series[lane] * rest[lane]) + 1 / factorial;
      }
    }
    for (int lane = 0; lane < kLanes; ++lane) values[lane] = series[lane] * scale[lane];
  }
}

// A run of rows. One output's values lie `line` after the last's.
struct Run {
  const double *margins, *target;
  double *gradients, *hessians;
  int64_t size, line;
};

void Logistic(Run run) {
  double odds_against[kTaskRows];
  for (int64_t row = 0; row < run.size; ++row) odds_against[row] = -run.margins[row];
  Exponentiate(odds_against, run.size);
  for (int64_t row = 0; row < run.size; ++row) {
    const double probability = Sealed(1 / (1 + odds_against[row]));
    run.gradients[row] = probability - run.target[row];
    run.hessians[row] = probability * (1 - probability);
  }
}

void Softmax(Run run, int64_t n_classes) {
  double highest[kTaskRows], total[kTaskRows] = {};
  std::copy_n(run.margins, run.size, highest);
  for (int64_t label = 1; label < n_classes; ++label) {
    const double* margins = run.margins + label * run.line;
    for (int64_t row = 0; row < run.size; ++row) {
      highest[row] = margins[row] > highest[row] ? margins[row] : highest[row];
    }
  }
  for (int64_t label = 0; label < n_classes; ++label) {
    const double* margins = run.margins + label * run.line;
    double* odds = run.gradients + label * run.line;
    for (int64_t row = 0; row < run.size; ++row) odds[row] = margins[row] - highest[row];
    Exponentiate(odds, run.size);
    for (int64_t row = 0; row < run.size; ++row) total[row] += odds[row];
  }
  const double factor = double(n_classes) / double(n_classes - 1);
  for (int64_t label = 0; label < n_classes; ++label) {
    double* gradients = run.gradients + label * run.line;
    double* hessians = run.hessians + label * run.line;
    for (int64_t row = 0; row < run.size; ++row) {
      const double probability = Sealed(gradients[row] / total[row]);
      gradients[row] = probability - (run.target[row] == double(label) ? 1.0 : 0.0);
      hessians[row] = Sealed(Sealed(probability * (1 - probability)) * factor);
    }
  }
}

ffi::Error LogLossDerivatives(ffi::ThreadPool pool, int64_t threads, Doubles margins,
                              Doubles target, ffi::Result<Doubles> gradients,
                              ffi::Result<Doubles> hessians) {
  const int64_t n_outputs = margins.dimensions()[0], n_rows = margins.dimensions()[1];
  if (n_rows % kLanes) return ffi::Error::InvalidArgument("The rows are not padded.");
  AskForHugePages(gradients, hessians);
  threads = ThreadsFor(4 * n_rows * n_outputs, threads);
  ParallelFor(pool, threads, (n_rows + kTaskRows - 1) / kTaskRows, [&](int64_t task) {
    const int64_t start = task * kTaskRows;
    const Run run{margins.typed_data() + start,    target.typed_data() + start,
                  gradients->typed_data() + start, hessians->typed_data() + start,
                  std::min(kTaskRows, n_rows - start), n_rows};
    n_outputs == 1 ? Logistic(run) : Softmax(run, n_outputs);
  });
  return ffi::Error::Success();
}

}  // namespace

SHARDFIT_KERNEL(shardfit_log_loss_derivatives, LogLossDerivatives,
                BindKernel().Arg<Doubles>().Arg<Doubles>().Ret<Doubles>().Ret<Doubles>());

}  // namespace shardfit
