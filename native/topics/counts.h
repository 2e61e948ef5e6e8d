// The topic counts of documents or of words, as src/shardfit/topics/native_sampler.py lays them out.
#pragma once

#include "lanes.h"

namespace shardfit {

// The topics that one document or word has, in no order. After them comes padding, with a count
// of zero and the topic `n_topics`, up to a whole number of lanes.
struct Row {
  int16_t* topics;
  int32_t* counts;
  int32_t& size;

  // Or -1.
  int PlaceOf(int16_t topic) const {
    Shorts found{}, places{1, 2, 3, 4, 5, 6, 7, 8};
    for (int at = 0; at < size; at += kLanes, places += kLanes) {
      found |= (*reinterpret_cast<const Shorts*>(topics + at) == topic) & places;
    }
    return SumOfLanes(found) - 1;
  }

  // Moves a token between places. `to` is -1 if the row lacks the topic.
  void Move(int from, int to, int16_t topic, int16_t padding) {
    if (to < 0) {
      to = counts[from] == 1 ? from : size++;
      topics[to] = topic;
    }
    ++counts[to];
    if (--counts[from] > 0) return;
    --size;
    topics[from] = topics[size], counts[from] = counts[size];
    topics[size] = padding, counts[size] = 0;
  }
};

struct SparseCounts {
  struct Extent {
    int32_t first_group, size;  // a group is `kLanes` places
  };
  Extent* extents;
  int16_t* topics;
  int32_t* counts;

  Row operator[](int32_t row) const {
    const int64_t start = int64_t{extents[row].first_group} * kLanes;
    return {topics + start, counts + start, extents[row].size};
  }

  // Unless it is inlined at once, GCC finds that it changes nothing, and drops the call.
  __attribute__((always_inline)) void Prefetch(int32_t index) const {
    const Row row = (*this)[index];
    for (int at = 0; at < row.size + 16; at += 32) {
      __builtin_prefetch(row.topics + at);
      __builtin_prefetch(row.counts + at);
      __builtin_prefetch(row.counts + at + 16);
    }
  }
};

}  // namespace shardfit
