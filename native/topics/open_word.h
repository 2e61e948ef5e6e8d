// The word whose tokens are being sampled, spread out so that any topic can be looked up.
#pragma once

#include <algorithm>
#include <vector>

#include "counts.h"

namespace shardfit {

// A topic's weight is (the word's count + beta) / (the topic's total + beta for every word).
// Weights are also summed by bands of about sqrt(topics), so a draw scans two short lists.
class OpenWord {
 public:
  OpenWord(int32_t* totals, int n_topics, float beta, float beta_sum)
      : totals_(totals),
        n_topics_(n_topics),
        beta_(beta),
        beta_sum_(beta_sum),
        counts_(n_topics),
        is_seen_(n_topics),
        seen_(n_topics + 1),
        weights_(n_topics + 1) {
    while (1 << 2 * band_bits_ < n_topics) ++band_bits_;
    band_sums_.resize(((n_topics - 1) >> band_bits_) + 1);
    for (int topic = 0; topic < n_topics; ++topic) Reweigh(topic);
  }

  const float* weights() const { return weights_.data(); }
  double sum() const { return sum_; }

  void Open(Row row) {
    for (int at = 0; at < row.size; ++at) {
      counts_[row.topics[at]] = row.counts[at];
      See(row.topics[at]);
      Reweigh(row.topics[at]);
    }
  }

  // Writes the counts back, and leaves the weights of a word with no tokens.
  void Close(Row row) {
    std::fill_n(row.topics, row.size, n_topics_);
    std::fill_n(row.counts, row.size, 0);
    row.size = 0;
    for (int at = 0; at < n_seen_; ++at) {
      const int topic = seen_[at];
      is_seen_[topic] = false;
      if (counts_[topic] == 0) continue;
      row.topics[row.size] = topic, row.counts[row.size++] = counts_[topic];
      counts_[topic] = 0;
      Reweigh(topic);
    }
    n_seen_ = 0;
  }

  void Remove(int topic) {
    --counts_[topic], --totals_[topic];
    Reweigh(topic);
  }

  void Add(int topic) {
    ++counts_[topic], ++totals_[topic];
    See(topic);
    Reweigh(topic);
  }

  // The topic at which the running sum of weights passes `point`.
  int TopicAt(double point) const {
    int band = 0;
    for (const int last = band_sums_.size() - 1; band < last && point >= band_sums_[band];) {
      point -= band_sums_[band++];
    }
    int topic = band << band_bits_;
    const int last = std::min(topic + (1 << band_bits_), n_topics_) - 1;
    while (topic < last && point >= weights_[topic]) point -= weights_[topic++];
    return topic;
  }

 private:
  void See(int topic) {
    seen_[n_seen_] = topic;
    n_seen_ += !is_seen_[topic];
    is_seen_[topic] = true;
  }

  void Reweigh(int topic) {
    const float weight = (counts_[topic] + beta_) / (totals_[topic] + beta_sum_);
    const double change = double{weight} - weights_[topic];
    weights_[topic] = weight;
    band_sums_[topic >> band_bits_] += change;
    sum_ += change;
  }

  int32_t* const totals_;
  const int n_topics_;
  const float beta_, beta_sum_;
  std::vector<int32_t> counts_;
  std::vector<int16_t> is_seen_, seen_;  // the topics that have had a count since `Open`
  std::vector<float> weights_;           // the last is the padding's, and stays zero
  std::vector<double> band_sums_;
  double sum_ = 0;
  int band_bits_ = 0, n_seen_ = 0;
};

}  // namespace shardfit
