// Runs a list of kernel calls again and again, with no XLA.
// They are recorded by src/shardfit/trees/kernels/replay.py.
#include "../common/kernel.h"
#include "../common/side_by_side.h"
#include "call.h"
#include "helpers.h"

// The FFI leaves these two for whoever calls the kernels to define.
struct XLA_FFI_Error {
  std::string message;
};

struct XLA_FFI_ExecutionContext {
  shardfit::Helpers helpers;
};

namespace shardfit {
namespace {

// Kernels ask only to report errors, and to run tasks on other threads.
const XLA_FFI_Api kApi = [] {
  XLA_FFI_Api api{};
  api.XLA_FFI_Error_Create = [](XLA_FFI_Error_Create_Args* given) {
    const bool is_lost = given->errc == XLA_FFI_Error_Code_UNAVAILABLE;
    return new XLA_FFI_Error{std::string(is_lost ? "UNAVAILABLE: " : "") + given->message};
  };
  api.XLA_FFI_ThreadPool_Schedule = [](XLA_FFI_ThreadPool_Schedule_Args* given) -> XLA_FFI_Error* {
    given->ctx->helpers.Schedule([task = given->task, data = given->data] { task(data); });
    return nullptr;
  };
  return api;
}();

struct Replay {
  XLA_FFI_ExecutionContext context;
  std::deque<Call> calls = {};
  std::unique_ptr<XLA_FFI_Error> error = {};

  void Run(int64_t n_times) {
    for (; n_times > 0; --n_times) {
      for (Call& call : calls) {
        if (error.reset(call.Run()); error) return;
      }
    }
  }
};

// Copies each array into a line of its result. The first result is that line, and moves on.
ffi::Error Append(ffi::ThreadPool, int64_t, int64_t step, ffi::RemainingArgs arrays,
                  ffi::Result<Int32s> next, ffi::RemainingRets lists) {
  const int64_t line = *next->typed_data();
  *next->typed_data() += step;
  for (size_t at = 0; at < arrays.size(); ++at) {
    const auto array = arrays.get<ffi::AnyBuffer>(at).value();
    const auto list = *lists.get<ffi::AnyBuffer>(at).value();
    if (line >= list.dimensions()[0]) return ffi::Error::InvalidArgument("A list is full.");
    const size_t size = array.size_bytes();
    std::copy_n(View<char>(array), size, View<char>(list) + line * size);
  }
  return ffi::Error::Success();
}

// Runs other replays once each. Any may wait for a free thread, so none may wait for another.
ffi::Error RunBranches(ffi::ThreadPool pool, int64_t threads, Int64s addresses) {
  Replay** const branches = View<Replay*>(addresses);
  const int64_t count = addresses.element_count();
  ParallelFor(pool, threads, count, [&](int64_t at) { branches[at]->Run(1); });
  for (int64_t at = 0; at < count; ++at) {
    if (branches[at]->error) return ffi::Error::Internal(branches[at]->error->message);
  }
  return ffi::Error::Success();
}

}  // namespace

SHARDFIT_KERNEL(shardfit_append, Append,
                BindKernel().Attr<int64_t>("step").RemainingArgs().Ret<Int32s>().RemainingRets());

SHARDFIT_KERNEL(shardfit_run_branches, RunBranches, BindKernel().Arg<Int64s>());

SHARDFIT_EXPORT Replay* shardfit_open_replay(int64_t threads) {
  return new Replay{{Helpers(threads - 1)}};
}

SHARDFIT_EXPORT void shardfit_close_replay(Replay* replay) { delete replay; }

SHARDFIT_EXPORT Call* shardfit_add_call(Replay* replay, XLA_FFI_Handler* kernel) {
  return &replay->calls.emplace_back(kernel, &kApi, &replay->context);
}

SHARDFIT_EXPORT void shardfit_add_array(Call* call, int64_t is_result, int64_t type, void* data,
                                        int64_t rank, const int64_t* shape) {
  call->AddArray(is_result, XLA_FFI_DataType(type), data, {shape, shape + rank});
}

// Unless `key` is null, the attribute is a dictionary, and this is one of its entries.
SHARDFIT_EXPORT void shardfit_add_attribute(Call* call, const char* name, const char* key,
                                            int64_t type, int64_t value) {
  Attributes& named = call->attributes.Child(name);
  (key ? named.Child(key) : named).Set(XLA_FFI_DataType(type), value);
}

// There is a replay for each worker in this process. Gives a failed kernel's message, or null.
SHARDFIT_EXPORT const char* shardfit_replay(Replay** replays, int64_t count, int64_t n_times) {
  SideBySide(count, [&](int64_t rank) { replays[rank]->Run(n_times); });
  for (int64_t rank = 0; rank < count; ++rank) {
    if (replays[rank]->error) return replays[rank]->error->message.c_str();
  }
  return nullptr;
}

}  // namespace shardfit
