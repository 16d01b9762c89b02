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

// A word to merge. `ids` has room for an id for each of its bytes, and 16 can always be read.
struct MergeJob {
  const uint8_t* text;
  uint32_t size;
  uint32_t count;
  uint32_t* ids;
};

// A word of fewer than N symbols, as a linked list. Position N - 1 is the neighbour of both ends and merges with
// nothing.
template <int N>
struct alignas(32) ShortWord {
  uint32_t order[N];  // rank << 8 | position, of the pair that starts here: the minimum is the next merge
  uint32_t result[N], symbol[N];
  uint8_t next[N], previous[N];
  MergeJob* job;

  static constexpr uint32_t kEdge = N - 1, kFinished = kNoRank << 8, kShortCopy = 16;

  void set_pair(uint32_t at, Merge merge) {
    order[at] = merge.rank << 8 | at;
    result[at] = merge.result;
  }

  template <class Alphabet>
  void start(MergeJob* new_job, const Alphabet& alphabet) {
    job = new_job;
    const uint32_t count = job->count;
    std::fill_n(order, N, kFinished);
    for (int i = 0; i < N; ++i) next[i] = i + 1, previous[i] = i - 1;
    std::memcpy(symbol, job->ids, std::min<size_t>(sizeof symbol, 4 * kShortCopy));
    if (N > kShortCopy) std::copy_n(job->ids + kShortCopy, count - kShortCopy, symbol + kShortCopy);
    alphabet.first_merges(*job, [&](uint32_t at, Merge merge) { set_pair(at, merge); });
    next[count - 1] = previous[0] = kEdge;
    symbol[kEdge] = kNoSymbol;
  }

  // The two pairs that a merge has made, whose ranks are not known yet.
  struct NewPairs {
    uint32_t left, at;
    PairTable::Query with_left, with_right;
  };

  void merge_at(uint32_t at, const PairTable& pairs, NewPairs& made) {
    const uint32_t gone = next[at], right = next[gone], left = previous[at], merged = result[at];
    made.left = left;
    made.at = at;
    made.with_left.ask(pairs, symbol[left], merged);
    made.with_right.ask(pairs, merged, symbol[right]);
    symbol[at] = merged;
    next[at] = right;
    previous[right] = at;
    order[gone] = kFinished;
    --job->count;
  }

  void rank(const NewPairs made) {
    const Merge with_left = made.with_left.answer(), with_right = made.with_right.answer();
    set_pair(made.left, with_left);
    set_pair(made.at, with_right);
  }

  void finish() const {
    for (uint32_t i = 0, at = 0, count = job->count; i < count; ++i, at = next[at]) job->ids[i] = symbol[at];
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

  // Merges every job that was added. `alphabet.first_merges(job, set_pair)` ranks the pairs that a job starts with.
  template <class Alphabet>
  void run(const PairTable& pairs, const Alphabet& alphabet) {
    with_ops(vector_, [&](auto ops) { merge_short<decltype(ops)>(pairs, alphabet); });
    for (size_t i = 0; i < by_size_[4].size(); ++i) merge_long(*by_size_[4][i], pairs, alphabet);
    for (auto& jobs : by_size_) jobs.clear();
  }

  // As `run`, but leaves out the merge that would make a word one symbol, and leaves long words as they are.
  template <class Alphabet>
  void run_to_last_pairs(const PairTable& pairs, const Alphabet& alphabet) {
    merge_short<PortableOps, true>(pairs, alphabet);
    for (auto& jobs : by_size_) jobs.clear();
  }

 private:
  template <class Ops, bool KeepsPair = false, class Alphabet>
  void merge_short(const PairTable& pairs, const Alphabet& alphabet) {
    merge_side_by_side<Ops, 16, KeepsPair>(by_size_[0], pairs, alphabet);
    merge_side_by_side<Ops, 32, KeepsPair>(by_size_[1], pairs, alphabet);
    merge_side_by_side<Ops, 64, KeepsPair>(by_size_[2], pairs, alphabet);
    merge_side_by_side<Ops, kLongWord, KeepsPair>(by_size_[3], pairs, alphabet);
  }

  template <class Ops, int N, bool KeepsPair, class Alphabet>
  static void merge_side_by_side(const Buffer<MergeJob*>& jobs, const PairTable& pairs, const Alphabet& alphabet) {
    constexpr size_t kLanes = std::max(8, 2048 / N);
    ShortWord<N> words[kLanes];
    ShortWord<N>* active[kLanes];
    uint32_t positions[kLanes];
    typename ShortWord<N>::NewPairs made[kLanes];
    for (size_t first = 0; first < jobs.size(); first += kLanes) {
      const size_t lanes = std::min(kLanes, jobs.size() - first);
      for (size_t i = 0; i < lanes; ++i) (active[i] = &words[i])->start(jobs[first + i], alphabet);
      for (size_t live = lanes; live;) {
        size_t kept = 0;
        for (size_t i = 0; i < live; ++i) {
          const uint32_t least = Ops::template minimum<N>(active[i]->order);
          active[kept] = active[i];
          positions[kept] = least & 0xFF;
          kept += least < ShortWord<N>::kFinished && !(KeepsPair && active[i]->job->count == 2);
        }
        live = kept;
        for (size_t i = 0; i < live; ++i) active[i]->merge_at(positions[i], pairs, made[i]);
        for (size_t i = 0; i < live; ++i) {
          made[i].with_left.locate(pairs);
          made[i].with_right.locate(pairs);
        }
        for (size_t i = 0; i < live; ++i) active[i]->rank(made[i]);
      }
      for (size_t i = 0; i < lanes; ++i) words[i].finish();
    }
  }

  template <class Alphabet>
  static void merge_long(MergeJob& job, const PairTable& pairs, const Alphabet& alphabet) {
    std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> queue;  // rank << 32 | position
    std::vector<Merge> pending(job.count, Merge{kNoRank, 0});
    const auto set_pair = [&](uint32_t at, Merge merge) {
      pending[at] = merge;
      if (merge.rank != kNoRank) queue.push(uint64_t{merge.rank} << 32 | at);
    };
    uint32_t* const symbol = job.ids;
    const uint32_t count = job.count;
    alphabet.first_merges(job, set_pair);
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
