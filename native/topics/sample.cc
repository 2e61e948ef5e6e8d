// Exact collapsed Gibbs sampling of one block of tokens, word by word.
//
// A topic's chance is (the document's count + alpha) * the word's weight. The first term is zero
// but for the few topics that the document has, and the second is the same for every document.
#include <chrono>

#include "../common/kernel.h"
#include "open_word.h"

namespace shardfit {
namespace {

// These two follow src/shardfit/topics/records.py.
struct Visit {
  int64_t start, size, cursor;
  uint64_t key;
};

struct Priors {
  double alpha, beta, beta_sum;
};

struct Tokens {
  const int32_t *words, *documents;
  int16_t* topics;
};

// SplitMix64, in [0, 1).
inline float Uniform(uint64_t key, uint64_t token) {
  uint64_t bits = key + token * 0x9E3779B97F4A7C15u;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9u;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBu;
  return static_cast<int32_t>(bits >> 40) * 0x1p-24f;
}

class Sampler {
 public:
  Sampler(Tokens tokens, SparseCounts documents, SparseCounts words, int32_t* totals, int n_topics,
          Priors priors)
      : tokens_(tokens),
        documents_(documents),
        words_(words),
        word_(totals, n_topics, priors.beta, priors.beta_sum),
        alpha_(priors.alpha),
        padding_(n_topics),
        running_(n_topics + kLanes) {}

  void Sample(int64_t token, int64_t end, uint64_t key) {
    constexpr int kAhead = 6;
    while (token < end) {
      const int32_t word = tokens_.words[token];
      word_.Open(words_[word]);
      for (; token < end && tokens_.words[token] == word; ++token) {
        documents_.Prefetch(tokens_.documents[std::min(token + kAhead, end - 1)]);
        Resample(tokens_.topics[token], documents_[tokens_.documents[token]], Uniform(key, token));
      }
      word_.Close(words_[word]);
    }
  }

 private:
  void Resample(int16_t& topic, Row document, float uniform) {
    word_.Remove(topic);
    const int n_groups = (document.size + kLanes - 1) / kLanes;
    const auto [by_lane, from] = Weigh(document, n_groups, topic);
    const Floats ends = RunningSums(by_lane);
    const float own = ends[kLanes - 1];
    const float point = uniform * (own + alpha_ * static_cast<float>(word_.sum()));
    int to;
    if (point < own) {
      const int lane = CountTrue(ends <= point);
      const int group = GroupsPassed(point - (ends - by_lane), n_groups)[lane];
      to = group < n_groups ? group * kLanes + lane : from;  // rounding can overshoot
      topic = document.topics[to];
    } else {
      topic = word_.TopicAt((point - own) / alpha_);
      to = document.PlaceOf(topic);
    }
    word_.Add(topic);
    document.Move(from, to, topic, padding_);
  }

  struct Weighed {
    Floats by_lane;
    int place;  // of the token's topic
  };

  // Sums count * weight down each lane, leaving out the token itself.
  Weighed Weigh(Row document, int n_groups, int16_t topic) {
    Floats* const running = reinterpret_cast<Floats*>(running_.data());
    const float* const weights = word_.weights();
    Floats sums{};
    Shorts found{}, places{0, 1, 2, 3, 4, 5, 6, 7};
    for (int group = 0; group < n_groups; ++group, places += kLanes) {
      const int16_t* topics = document.topics + group * kLanes;
      const Shorts is_own = *reinterpret_cast<const Shorts*>(topics) == topic;  // 0 or -1
      const Ints counts = reinterpret_cast<const Ints*>(document.counts)[group] + Widened(is_own);
      running[group] = sums += __builtin_convertvector(counts, Floats) * Gather(weights, topics);
      found |= is_own & places;
    }
    return {sums, SumOfLanes(found)};
  }

  // In each lane, the groups before its running sum passes its point.
  Ints GroupsPassed(Floats points, int n_groups) const {
    const Floats* running = reinterpret_cast<const Floats*>(running_.data());
    points = points > 0 ? points : 0;  // or rounding could choose a place with no weight
    Ints passed{};
    for (int group = 0; group < n_groups; ++group) passed -= running[group] <= points;
    return passed;
  }

  const Tokens tokens_;
  const SparseCounts documents_, words_;
  OpenWord word_;
  const float alpha_;
  const int16_t padding_;
  std::vector<float> running_;  // each lane's running sum, down the document's groups
};

// The first results are the same buffers as the last arguments, which therefore go unread.
ffi::Error SampleBlock(Int64s visit_record, Doubles priors, Doubles limit, Int32s words,
                       Int32s documents, ffi::RemainingArgs, ffi::RemainingRets results) {
  auto result = [&](size_t index) { return *results.get<ffi::AnyBuffer>(index).value(); };
  auto counts_from = [&](size_t first) {
    return SparseCounts{View<SparseCounts::Extent>(result(first)), View<int16_t>(result(first + 1)),
                        View<int32_t>(result(first + 2))};
  };
  enum { kTopics = 0, kDocuments = 1, kWords = 4, kTotals = 7, kSampled = 8, kSeconds = 9 };
  Sampler sampler({words.typed_data(), documents.typed_data(), View<int16_t>(result(kTopics))},
                  counts_from(kDocuments), counts_from(kWords), View<int32_t>(result(kTotals)),
                  result(kTotals).element_count(), *View<Priors>(priors));

  constexpr int64_t kTokensPerLook = 2048;  // between looks at the clock
  const Visit visit = *View<Visit>(visit_record);
  const auto started = std::chrono::steady_clock::now();
  int64_t sampled = 0;
  double seconds = 0;
  while (sampled < visit.size && seconds <= *limit.typed_data()) {
    const int64_t at = (visit.cursor + sampled) % visit.size, first = visit.start + at;
    const int64_t count = std::min({kTokensPerLook, visit.size - at, visit.size - sampled});
    RunVectorised([&] { sampler.Sample(first, first + count, visit.key); });
    sampled += count;
    seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
  }
  *View<int64_t>(result(kSampled)) = sampled;
  *View<double>(result(kSeconds)) = seconds;
  return ffi::Error::Success();
}

}  // namespace

SHARDFIT_KERNEL(shardfit_sample_topics, SampleBlock,
                ffi::Ffi::Bind()
                    .Arg<Int64s>()
                    .Arg<Doubles>()
                    .Arg<Doubles>()
                    .Arg<Int32s>()
                    .Arg<Int32s>()
                    .RemainingArgs()
                    .RemainingRets());

}  // namespace shardfit
