// Lets XLA call a function that takes a queue, then XLA's arguments, then its results.
#pragma once

#include <tuple>

#include "queue.h"
#include "xla/ffi/api/ffi.h"

namespace shardfit::gpu {

namespace ffi = xla::ffi;

using Buffer = ffi::AnyBuffer;

template <class Record>
Record* As(const Buffer& buffer) {
  return static_cast<Record*>(buffer.untyped_data());
}

inline int64_t Extent(const Buffer& buffer, int axis = 0) { return buffer.dimensions()[axis]; }

// A matrix, which comes as one buffer if it is dense and as four if it is sparse.
struct Bins {
  Buffer bins;
  const int32_t* indices = nullptr;
  const int64_t* starts = nullptr;
  const int32_t* zero_bins = nullptr;

  // Calls `use` with a matrix of the bins' width. A dense one's lines are rows, or else columns.
  template <class Use>
  void With(const Use& use, bool by_column = false) const {
    const int64_t line = starts ? 0 : Extent(bins, 1);
    auto of_width = [&](auto bin) {
      using Bin = decltype(bin);
      const Sparse<Bin> parts{As<Bin>(bins), indices, starts, zero_bins};
      use(Matrix<Bin>{parts, by_column ? 1 : line, by_column ? line : 1}, bin);
    };
    bins.element_type() == ffi::U8 ? of_width(uint8_t{}) : of_width(uint16_t{});
  }
};

// Hands out the buffers in turn. Past the last it repeats that one, and `is_exact` tells.
class Buffers {
 public:
  Buffers(ffi::RemainingArgs arguments, ffi::RemainingRets results)
      : arguments_(arguments), results_(results) {}

  bool is_exact() const { return n_taken_ == arguments_.size() + results_.size(); }

  template <class Parameter>
  Parameter Take() {
    Parameter taken{Next()};
    if constexpr (std::is_same_v<Parameter, Bins>) {
      if (taken.bins.dimensions().size() == 1) {
        taken = {taken.bins, As<int32_t>(Next()), As<int64_t>(Next()), As<int32_t>(Next())};
      }
    }
    return taken;
  }

 private:
  Buffer Next() {
    const size_t at = n_taken_++;
    if (at < arguments_.size()) return *arguments_.get<Buffer>(at);
    return **results_.get<Buffer>(std::min(at - arguments_.size(), results_.size() - 1));
  }

  ffi::RemainingArgs arguments_;
  ffi::RemainingRets results_;
  size_t n_taken_ = 0;
};

template <class... Parameters>
ffi::Error Call(void (*send)(Queue&, Parameters...), void* stream, Buffers buffers) {
  Queue queue(stream);
  std::tuple<Queue&, Parameters...> given{queue, buffers.Take<Parameters>()...};
  if (!buffers.is_exact()) {
    return ffi::Error::InvalidArgument("the CUDA kernels are of another release");
  }
  std::apply(send, given);
  return queue.error() ? ffi::Error::Internal(queue.error()) : ffi::Error::Success();
}

template <class Send>
auto Handler(Send send) {
#ifdef SHARDFIT_ON_HOST
  return [=](ffi::RemainingArgs arguments, ffi::RemainingRets results) {
    return Call(send, nullptr, {arguments, results});
  };
#else
  return [=](void* stream, ffi::RemainingArgs arguments, ffi::RemainingRets results) {
    return Call(send, stream, {arguments, results});
  };
#endif
}

inline auto Binding() {
#ifdef SHARDFIT_ON_HOST
  return ffi::Ffi::Bind().RemainingArgs().RemainingRets();
#else
  return ffi::Ffi::Bind().Ctx<ffi::PlatformStream<void*> >().RemainingArgs().RemainingRets();
#endif
}

}  // namespace shardfit::gpu

#define SHARDFIT_HANDLER(name, send)                                                         \
  extern "C" __attribute__((visibility("default"))) XLA_FFI_Error* name(XLA_FFI_CallFrame*); \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(name, Handler(send), Binding(), {ffi::Traits::kCmdBufferCompatible})
