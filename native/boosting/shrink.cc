// Readies a grown tree to be added, as `Booster` does in src/shardfit/trees/training/boosting.py.
#include "../common/criteria.h"
#include "../common/kernel.h"

namespace shardfit {
namespace {

// The results are changed in place. `number` becomes that of this output's next tree.
ffi::Error Shrink(ffi::ThreadPool, int64_t, int64_t n_outputs, Int32s n_nodes,
                  Doubles learning_rate, ffi::Result<Doubles> values, ffi::Result<Int32s> span,
                  ffi::Result<Int32s> number) {
  const int32_t count = View<TreeSpan>(*span)->n_nodes = *n_nodes.typed_data();
  if (count > values->dimensions()[0]) return ffi::Error::InvalidArgument("A tree has no room.");
  double* const steps = values->typed_data();
  const double rate = *learning_rate.typed_data();
  for (int32_t at = 0; at < count; ++at) steps[at] = Sealed(steps[at] * rate);
  *number->typed_data() += n_outputs;
  return ffi::Error::Success();
}

}  // namespace

SHARDFIT_KERNEL(shardfit_shrink, Shrink,
                BindKernel()
                    .Attr<int64_t>("n_outputs")
                    .Arg<Int32s>().Arg<Doubles>()
                    .Ret<Doubles>().Ret<Int32s>().Ret<Int32s>());

}  // namespace shardfit
