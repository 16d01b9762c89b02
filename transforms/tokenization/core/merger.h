// Merging: join the adjacent pair of lowest rank, leftmost first, until no pair has a rank.
//
// One merge is a chain of dependent cache misses. So short words are merged side by side, one step each in turn and
// without branches, and all their look-ups are asked before any is read. Long words use a heap and stay near-linear.
#pragma once

#include <functional>
#include <queue>

#include "../../native/buffer.h"
#include "pair_table.h"
#include "word_ops.h"

namespace tokenbeam {

// A word to merge. `ids` has room for an id for each of its bytes, and 16 more can be read.
struct MergeJob {
  const uint8_t* text;
  uint32_t size;
  uint32_t count;
  uint32_t* ids;
};

// A pair whose rank is being looked up, and the place in a `ShortWord` that waits for it.
struct OpenPair {
  PairTable::Query query;
  uint32_t* order;

  void ask(const PairTable& pairs, uint32_t left, uint32_t right, uint32_t* place) {
    query.ask(pairs, left, right);
    order = place;
  }
};

// A word of fewer than N symbols, as a linked list. Position N - 1 is the neighbour of both ends and merges with
// nothing.
template <int N>
struct alignas(4 * N) ShortWord {
  // For the pair that starts at each position: rank << 8 | position, whose minimum is the next merge. Then its result.
  uint32_t order[2 * N];
  uint32_t symbol[N];
  uint8_t next[N], previous[N];

  static constexpr uint32_t kEdge = N - 1, kFinished = kNoRank << 8, kCopied = 16;

  // The alignment lets the address tell the position.
  static void set_pair(uint32_t* order, Merge merge) {
    order[0] = merge.rank << 8 | reinterpret_cast<uintptr_t>(order) / 4 % N;
    order[N] = merge.result;
  }

  // This and `merge_at` add the pairs that need a rank at `open`, and return the end of them.
  OpenPair* start(const MergeJob& job, const PairTable& pairs, const Merge* byte_pairs, OpenPair* open) {
    const uint32_t count = job.count;
    std::fill_n(order, N, kFinished);
    for (int i = 0; i < N; ++i) next[i] = i + 1, previous[i] = i - 1;
    std::memcpy(symbol, job.ids, 4 * kCopied);
    for (uint32_t i = kCopied; N > i && i < count; i += kCopied) std::memcpy(symbol + i, job.ids + i, 4 * kCopied);
    next[count - 1] = previous[0] = kEdge;
    symbol[kEdge] = kNoSymbol;
    if (byte_pairs && count == job.size) {
      for (uint32_t i = 0; i + 1 < count; ++i) set_pair(order + i, byte_pairs[load<uint16_t>(job.text + i)]);
    } else {
      for (uint32_t i = 0; i + 1 < count; ++i) open++->ask(pairs, job.ids[i], job.ids[i + 1], order + i);
    }
    return open;
  }

  OpenPair* merge_at(size_t at, const PairTable& pairs, OpenPair* open) {
    const size_t gone = next[at], right = next[gone], left = previous[at];
    const uint32_t merged = order[N + at];
    open[0].ask(pairs, symbol[left], merged, order + left);
    open[1].ask(pairs, merged, symbol[right], order + at);
    symbol[at] = merged;
    next[at] = right;
    previous[right] = at;
    order[gone] = kFinished;
    return open + 2;
  }

  bool is_one_pair() const { return next[next[0]] == kEdge; }

  void finish(MergeJob& job) const {
    uint32_t* out = job.ids;
    for (size_t at = 0; at != kEdge; at = next[at]) *out++ = symbol[at];
    job.count = out - job.ids;
  }
};

class Merger {
 public:
  static constexpr uint32_t kLongWord = 256;

  explicit Merger(bool vector) : vector_(vector) {}

  // The job's ids are its first symbols.
  void add(MergeJob* job) {
    const uint32_t count = job->count;
    if (count > 1) by_size_[(count >= 16) + (count >= 32) + (count >= 64) + (count >= kLongWord)].push(job);
  }

  // Merges every job that was added. `byte_pairs` ranks the pairs of a job that has a symbol for each byte.
  void run(const PairTable& pairs, const Merge* byte_pairs = nullptr) {
    with_ops(vector_, [&](auto ops) { merge_short<decltype(ops)>(pairs, byte_pairs); });
    for (size_t i = 0; i < by_size_[4].size(); ++i) merge_long(*by_size_[4][i], pairs);
    for (auto& jobs : by_size_) jobs.clear();
  }

  // As `run`, but leaves out the merge that would make a word one symbol, and leaves long words as they are.
  void run_to_last_pairs(const PairTable& pairs) {
    merge_short<PortableOps, true>(pairs, nullptr);
    for (auto& jobs : by_size_) jobs.clear();
  }

 private:
  template <class Ops, bool KeepsPair = false>
  void merge_short(const PairTable& pairs, const Merge* byte_pairs) {
    merge_side_by_side<Ops, 16, KeepsPair>(by_size_[0], pairs, byte_pairs);
    merge_side_by_side<Ops, 32, KeepsPair>(by_size_[1], pairs, byte_pairs);
    merge_side_by_side<Ops, 64, KeepsPair>(by_size_[2], pairs, byte_pairs);
    merge_side_by_side<Ops, kLongWord, KeepsPair>(by_size_[3], pairs, byte_pairs);
  }

  template <class Ops, int N, bool KeepsPair>
  static void merge_side_by_side(const Buffer<MergeJob*>& jobs, const PairTable& pairs, const Merge* byte_pairs) {
    constexpr size_t kLanes = std::max(8, 1024 / N);
    ShortWord<N> words[kLanes];
    ShortWord<N>* active[kLanes];
    uint32_t positions[kLanes];
    OpenPair open[kLanes * N];
    for (size_t first = 0; first < jobs.size(); first += kLanes) {
      const size_t lanes = std::min(kLanes, jobs.size() - first);
      OpenPair* open_end = open;
      for (size_t i = 0; i < lanes; ++i) {
        open_end = (active[i] = &words[i])->start(*jobs[first + i], pairs, byte_pairs, open_end);
      }
      for (size_t live = lanes; live;) {
        for (OpenPair* pair = open; pair < open_end; ++pair) pair->query.locate(pairs);
        for (const OpenPair* pair = open; pair < open_end; ++pair) words->set_pair(pair->order, pair->query.answer());
        size_t kept = 0;
        for (size_t i = 0; i < live; ++i) {
          const uint32_t least = Ops::template minimum<N>(active[i]->order);
          const bool goes_on = least < ShortWord<N>::kFinished && !(KeepsPair && active[i]->is_one_pair());
          active[kept] = active[i];
          positions[kept] = least & 0xFF;
          kept += goes_on;
        }
        live = kept;
        open_end = open;
        for (size_t i = 0; i < live; ++i) open_end = active[i]->merge_at(positions[i], pairs, open_end);
      }
      for (size_t i = 0; i < lanes; ++i) words[i].finish(*jobs[first + i]);
    }
  }

  static void merge_long(MergeJob& job, const PairTable& pairs) {
    std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> queue;  // rank << 32 | position
    std::vector<Merge> pending(job.count, Merge{kNoRank, 0});
    const auto set_pair = [&](uint32_t at, Merge merge) {
      pending[at] = merge;
      if (merge.rank != kNoRank) queue.push(uint64_t{merge.rank} << 32 | at);
    };
    uint32_t* const symbol = job.ids;
    const uint32_t count = job.count;
    for (uint32_t at = 0; at + 1 < count; ++at) set_pair(at, pairs.find(symbol[at], symbol[at + 1]));
    std::vector<uint32_t> next(count), previous(count + 1);
    std::iota(next.begin(), next.end(), 1);
    std::iota(previous.begin() + 1, previous.end(), 0);
    while (!queue.empty()) {
      const uint32_t rank = queue.top() >> 32, at = uint32_t(queue.top());
      queue.pop();
      if (pending[at].rank != rank) continue;  // a neighbour has merged since
      pending[next[at]].rank = kNoRank;
      symbol[at] = pending[at].result;
      next[at] = next[next[at]];
      previous[next[at]] = at;
      set_pair(at, next[at] < count ? pairs.find(symbol[at], symbol[next[at]]) : Merge{kNoRank, 0});
      if (at) set_pair(previous[at], pairs.find(symbol[previous[at]], symbol[at]));
    }
    job.count = 0;
    for (uint32_t at = 0; at < count; at = next[at]) job.ids[job.count++] = symbol[at];
  }

  bool vector_;
  Buffer<MergeJob*> by_size_[5];
};

}  // namespace tokenbeam
