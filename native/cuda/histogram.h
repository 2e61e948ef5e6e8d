// Sums a batch of nodes' rows by bin, with integer atomics in shared memory.
//
// A block takes a slice of the rows, a group of 32 features and a pair of the gradients' entries.
// Each feature's cells lie in a bank of their own. A warp works on four rows at once, eight threads
// to a row and four features to a thread, and each row goes through its four from another start.
// So a warp's 32 atomics always fall in 32 banks, however skewed the bins are. That takes 96 KB.
// A card with less, such as a T4, has groups of 16, in which two atomics may meet in a bank.
//
// Shared memory has native atomics for 32 bits only. A cell is therefore three words: the low half
// of each entry's sum, and a tally that counts the rows and the carries out of either half.
#pragma once

#include <type_traits>

#include "batch.h"

namespace shardfit::gpu {

// A cell's three sums, and how they are read off its words.
struct Tally {
  enum Part { kFirst, kSecond, kRows, kParts };

  static constexpr uint32_t kBias = 1u << 31;  // makes an entry unsigned, so sums only carry
  static constexpr int kFirstShift = 11, kSecondShift = 22;
  static constexpr uint32_t kFieldMask = (1u << kFirstShift) - 1;

  SHARDFIT_DEVICE static uint32_t OfRow(bool first_carried, bool second_carried) {
    return 1u + (uint32_t{first_carried} << kFirstShift) +
           (uint32_t{second_carried} << kSecondShift);
  }

  SHARDFIT_DEVICE static bool Overflows(uint32_t before, uint32_t more) {
    const uint32_t after = before + more, carries = before ^ more ^ after;
    return after < before || (carries & (1u << kFirstShift | 1u << kSecondShift));
  }

  SHARDFIT_DEVICE static int64_t Sum(int part, uint32_t tally, uint32_t low_half = 0) {
    const int64_t n_rows = tally & kFieldMask;
    const int64_t carries = tally >> (part == kFirst ? kFirstShift : kSecondShift) & kFieldMask;
    return part == kRows ? n_rows : (carries << 32) + low_half - n_rows * kBias;
  }

  SHARDFIT_DEVICE static int64_t Loss(int part, uint32_t before, uint32_t more) {
    return Sum(part, before) + Sum(part, more) - Sum(part, before + more);
  }
};

template <class Bin, int kGroup>  // features
struct Histogram {
  static constexpr int kThreads = 1024;
  static constexpr int kSharedBins = 256;  // of a feature; higher ones go straight to global memory
  static constexpr int kQuad = 4;          // a thread's features
  static constexpr int kRowThreads = kGroup / kQuad, kBlockRows = kThreads / kRowThreads;
  static constexpr int kInFlight = 4;  // rows that a thread loads before it adds any

  struct Shared {
    uint32_t words[Tally::kParts][kSharedBins][kGroup];
  };

  using Quad = std::conditional_t<sizeof(Bin) == 1, uint32_t, uint64_t>;

  struct alignas(8) Pair {
    uint32_t first, second;
  };

  // Where a block's sums belong.
  struct Task {
    int64_t* histogram;
    int first_feature, first_entry;
  };

  Batch batch;
  const Bin* bins;
  const int32_t *offsets, *gradients, *rows;
  int64_t* histograms;  // all zero at the start
  int64_t n_bins;
  int32_t n_features, n_entries;

  constexpr int64_t n_groups() const { return DivideUp(n_features, kGroup); }
  constexpr int64_t n_tasks() const { return n_groups() * DivideUp(n_entries, 2); }

  // Neighbouring blocks read the same rows, and so find them in the cache.
  SHARDFIT_DEVICE void Run(const Block<Shared>& block) const {
    const int64_t number = block.index % n_tasks();
    const int first_feature = number % n_groups() * kGroup, first_entry = number / n_groups() * 2;
    batch.ForEachPiece(block.index / n_tasks(), [&](const Piece& piece) {
      int64_t* histogram = histograms + piece.node * n_bins * (n_entries + 1);
      const Task task{histogram, first_feature, first_entry};
      block.Phase([&](int thread, Shared& shared) { Clear(thread, shared); });
      block.Phase([&](int thread, Shared& shared) { AddRows(thread, shared, task, piece); });
      block.Phase([&](int thread, Shared& shared) { Flush(thread, shared, task); });
    });
  }

  SHARDFIT_DEVICE static void Clear(int thread, Shared& shared) {
    for (int bin = thread / kGroup; bin < kSharedBins; bin += kThreads / kGroup) {
      for (auto& plane : shared.words) plane[bin][thread % kGroup] = 0;
    }
  }

  SHARDFIT_DEVICE void AddRows(int thread, Shared& shared, const Task& task,
                               const Piece& piece) const {
    const int feature = task.first_feature + thread % kRowThreads * kQuad;
    const int n_own = Min(n_features - feature, kQuad);
    if (n_own <= 0) return;
    const uint32_t size = piece.size;
    const int32_t* piece_rows = rows + piece.start;

    for (uint32_t at = thread / kRowThreads; at < size; at += kInFlight * kBlockRows) {
      int32_t row[kInFlight];
      Quad quad[kInFlight];
      Pair pair[kInFlight];
      SHARDFIT_UNROLL
      for (int i = 0; i < kInFlight; ++i) row[i] = piece_rows[Min(at + i * kBlockRows, size - 1)];
      LoadQuads(row, feature, n_own, quad);
      LoadPairs(row, task.first_entry, pair);

      SHARDFIT_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        if (at + i * kBlockRows >= size) break;
        AddRow(thread, shared, task, quad[i], pair[i]);
      }
    }
  }

  SHARDFIT_DEVICE void LoadQuads(const int32_t* row, int feature, int n_own, Quad* quad) const {
    auto address = [&](int i) { return bins + int64_t{row[i]} * n_features + feature; };
    if (n_features % kQuad == 0) {
      SHARDFIT_UNROLL
      for (int i = 0; i < kInFlight; ++i) quad[i] = LoadAligned<Quad>(address(i));
      return;
    }
    SHARDFIT_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      quad[i] = 0;
      SHARDFIT_UNROLL
      for (int nth = 0; nth < kQuad; ++nth) {
        quad[i] |= Quad{address(i)[Min(nth, n_own - 1)]} << nth * 8 * sizeof(Bin);
      }
    }
  }

  // An odd last entry is paired with itself, and its second sum is dropped.
  SHARDFIT_DEVICE void LoadPairs(const int32_t* row, int entry, Pair* pair) const {
    auto address = [&](int i) { return gradients + int64_t{row[i]} * n_entries + entry; };
    if (n_entries % 2 == 0) {
      SHARDFIT_UNROLL
      for (int i = 0; i < kInFlight; ++i) pair[i] = LoadAligned<Pair>(address(i));
      return;
    }
    SHARDFIT_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      pair[i] = {uint32_t(address(i)[0]), uint32_t(address(i)[entry + 1 < n_entries])};
    }
  }

  // In stages, so that the four cells wait for their atomics together. Past the last feature, a
  // thread fills banks that are never flushed, which spares it a branch.
  SHARDFIT_DEVICE void AddRow(int thread, Shared& shared, const Task& task, Quad quad,
                              Pair pair) const {
    const uint32_t first = pair.first + Tally::kBias, second = pair.second + Tally::kBias;
    auto nth = [&](int turn) { return (unsigned(thread) / kRowThreads + turn) % kQuad; };
    auto bank = [&](int turn) { return unsigned(thread) % kRowThreads * kQuad + nth(turn); };
    auto bin = [&](int turn) -> int { return Bin(quad >> nth(turn) * 8 * sizeof(Bin)); };
    auto add = [&](int part, int turn, uint32_t more) {
      if (bin(turn) >= kSharedBins) return 0u;
      return AtomicAdd(shared.words[part][bin(turn)][bank(turn)], more);
    };

    uint32_t more[kQuad], before[kQuad];
    SHARDFIT_UNROLL
    for (int turn = 0; turn < kQuad; ++turn) {
      more[turn] = Tally::OfRow(add(Tally::kFirst, turn, first) > ~first,
                                add(Tally::kSecond, turn, second) > ~second);
    }
    SHARDFIT_UNROLL
    for (int turn = 0; turn < kQuad; ++turn) before[turn] = add(Tally::kRows, turn, more[turn]);

    // A tally overflows once in a thousand rows or so, and the thread that made it knows the loss.
    SHARDFIT_UNROLL
    for (int turn = 0; turn < kQuad; ++turn) {
      const bool is_high = bin(turn) >= kSharedBins;
      if (!is_high && !Tally::Overflows(before[turn], more[turn])) continue;
      SHARDFIT_KEEP_LOOP
      for (int part = 0; part < Tally::kParts; ++part) {
        const int64_t sum = is_high ? Tally::Sum(part, 1, part == Tally::kFirst ? first : second)
                                    : Tally::Loss(part, before[turn], more[turn]);
        AddGlobally(task, bank(turn), bin(turn), part, sum);
      }
    }
  }

  // Four neighbouring threads take four neighbouring sums, which travel as one request.
  SHARDFIT_DEVICE void Flush(int thread, const Shared& shared, const Task& task) const {
    constexpr int kRun = 4, kStride = kThreads / kGroup;
    const int bank = thread / kRun % kGroup;
    const int first = thread / (kRun * kGroup) * kRun + thread % kRun;
    for (int at = first; at < kSharedBins * Tally::kParts; at += kStride) {
      const int bin = at / Tally::kParts, part = at % Tally::kParts;
      const uint32_t tally = shared.words[Tally::kRows][bin][bank];
      AddGlobally(task, bank, bin, part, Tally::Sum(part, tally, shared.words[part][bin][bank]));
    }
  }

  // Cells that no row reached hold zeros, so bins that a feature lacks are passed over.
  SHARDFIT_DEVICE void AddGlobally(const Task& task, int bank, int bin, int part,
                                   int64_t sum) const {
    const bool is_count = part == Tally::kRows;
    const int column = is_count ? n_entries : task.first_entry + part;
    const int feature = task.first_feature + bank;
    if (sum == 0 || feature >= n_features) return;
    if (is_count ? task.first_entry > 0 : column == n_entries) return;
    const int64_t cell = int64_t{offsets[feature]} + bin;
    AtomicAdd(task.histogram[cell * (n_entries + 1) + column], sum);
  }
};

}  // namespace shardfit::gpu
