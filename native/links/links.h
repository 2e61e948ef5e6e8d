// Lets the native grower on one CPU worker talk to the others, between the steps of a tree.
#pragma once

#include <chrono>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <vector>

#include "../common/team.h"

namespace shardfit {

struct LostWorker : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Workers post parcels, and then all call `Deliver`. A parcel's tag is a small number.
class Links {
 public:
  Links(int64_t rank, int64_t count, std::shared_ptr<Team> team)
      : rank(rank), count(count), team(team), outgoing_(count), incoming_(count), parcels_(count) {}
  virtual ~Links() = default;

  // Several threads may post at once.
  void Post(int64_t to, int64_t tag, const void* bytes, size_t size) {
    const int64_t n_words = (size + kWord - 1) / kWord;
    const std::lock_guard lock(mutex_);
    Message& message = outgoing_[to];
    message.push_back(n_words << kTagBits | tag);
    message.resize(message.size() + n_words);
    if (size > 0) std::memcpy(message.data() + message.size() - n_words, bytes, size);
  }

  void PostToAll(int64_t tag, const void* bytes, size_t size) {
    for (int64_t to = 0; to < count; ++to) Post(to, tag, bytes, size);
  }

  void Deliver() {
    for (int64_t to = 0; to < count; ++to)
      sent += (to != rank) * (outgoing_[to].size() + 1) * kWord;
    const auto started = std::chrono::steady_clock::now();
    Swap(outgoing_, incoming_);
    waited += std::chrono::steady_clock::now() - started;
    std::swap(outgoing_[rank], incoming_[rank]);
    for (int64_t other = 0; other < count; ++other) {
      outgoing_[other].clear();
      Index(incoming_[other], parcels_[other]);
    }
  }

  // Until the next delivery.
  template <class Value>
  const Value* Received(int64_t from, int64_t tag) const {
    return reinterpret_cast<const Value*>(parcels_[from][tag]);
  }

  const int64_t rank, count;
  const std::shared_ptr<Team> team;  // of all the workers in this process
  int64_t sent = 0;  // bytes
  std::chrono::nanoseconds waited{0};

 protected:
  using Message = std::vector<int64_t>;
  static constexpr int64_t kWord = sizeof(int64_t);

  // Sends each other worker its message, and waits for theirs.
  virtual void Swap(std::vector<Message>& outgoing, std::vector<Message>& incoming) = 0;

 private:
  static constexpr int kTagBits = 16;

  static void Index(const Message& message, std::vector<const int64_t*>& parcels) {
    for (size_t at = 0; at < message.size(); at += 1 + (message[at] >> kTagBits)) {
      const size_t tag = message[at] & ((1 << kTagBits) - 1);
      if (parcels.size() <= tag) parcels.resize(tag + 1);
      parcels[tag] = message.data() + at + 1;
    }
  }

  std::mutex mutex_;
  std::vector<Message> outgoing_, incoming_;
  std::vector<std::vector<const int64_t*>> parcels_;
};

// Adds up the tasks' parts, and then the workers' if there are `links`.
template <class Part>
Part Combined(const std::vector<Part>& parts, Links* links) {
  Part own, whole;
  for (const Part& part : parts) own.Add(part);
  if (!links) return own;
  links->PostToAll(0, &own, sizeof own);
  links->Deliver();
  for (int64_t from = 0; from < links->count; ++from) whole.Add(*links->Received<Part>(from, 0));
  return whole;
}

}  // namespace shardfit
