// Many exact picks for each synchronisation.
//
// Keys only fall, and the reference's picks come in falling order of key. So take a point p that lies outside the
// reach of every point q with a higher key: |p - q|^2 >= distance(q). Nothing that is picked before p can lower it,
// so p will be picked with the key that it has now. Nor does applying p early lower any such q. A round therefore
// lists the highest keys, accepts every listed point that passes this test, and applies them all. Picks come a
// little out of order, and are sorted by key at the end.
#pragma once
#include "holders.cuh"
#include "ordering.cuh"

static_assert(offers_per_warp <= 8 && offers_per_block % 4 == 0 && offers_per_block <= warps * offers_per_warp);
constexpr int team_offers = blocks_per_cloud * offers_per_block;

struct Candidate {
  Key key;
  Point point;
  int is_last;  // of its warp's or block's list: unlisted points may lie anywhere below it, so nothing lower is safe

  __device__ bool holds_back(const Candidate& other) const {
    return (key > other.key) & (is_last != 0 | squared_distance(point, other.point) < real_of(key.distance));
  }
};

struct alignas(16) Shortlist {
  Candidate candidates[offers_per_block];
};
static_assert(sizeof(Shortlist) == offers_per_block * sizeof(Candidate), "the team's lists are read as one array");

enum Verdict : unsigned char { accepted = 1, needs_another_round = 2 };

struct alignas(16) Verdicts {
  unsigned char of[offers_per_block];
};

template <class Holder>
struct RoundsShared {
  Shortlist lists[2][blocks_per_cloud];  // a fast block sends its next list while a slow one still reads the last
  Verdicts verdicts[blocks_per_cloud];
  Pick picks[team_offers];
  Key offers[warps * offers_per_warp];
  Key scratch[warps];
  Range stretches[block_size];
  int picks_made;
  typename Holder::Shared holder;
};

template <class Holder>
__device__ RoundsShared<Holder>& rounds_shared() {
  static_assert(sizeof(RoundsShared<Holder>) <= shared_bytes);
  extern __shared__ uint4 rounds_memory[];
  return *reinterpret_cast<RoundsShared<Holder>*>(rounds_memory);
}

template <class Team, class Holder>
struct Rounds {
  Team& team;
  Holder& holder;
  RoundsShared<Holder>& shared;
  Key* log;  // room for samples + 2 * team_offers keys

  int logged = 0;                             // picks of earlier rounds, the start aside
  Key cutoff = Key::of(bits_of(retired), 0);  // only higher keys are of use
  Key lowest_pick = ~Key::lowest();           // of those that this thread collected

  // Each warp finds its offers' places among the block's, with a few lanes counting for each.
  __device__ void shortlist(Shortlist& list) const {
    constexpr int lanes = offers_per_warp <= 2 ? 16 : offers_per_warp <= 4 ? 8 : 4, offers = warps * offers_per_warp;
    const int offer = lane_id() / lanes, part = lane_id() % lanes;
    const Key key = shared.offers[warp_id() * offers_per_warp + min(offer, offers_per_warp - 1)];
    const Point point = holder.point(key.index());
    int place = 0;
#pragma unroll
    for (int first = 0; first < offers; first += lanes)
      if (first + lanes <= offers || first + part < offers) place += shared.offers[first + part] > key;
    place = sum_over_lanes<lanes>(place);
    if (part == 0 && offer < offers_per_warp && place < offers_per_block)
      list.candidates[place] = {key, point, offer == offers_per_warp - 1 || place == offers_per_block - 1};
  }

  // Each warp tests a few of the block's candidates against all of the team's. One lane reports on each.
  template <class Report>
  __device__ void judge(const Candidate* candidates, Report report) const {
    constexpr int per_warp = (offers_per_block + warps - 1) / warps;
    static_assert(offers_per_block % per_warp == 0 && per_warp <= 32);
    const int first = warp_id() * per_warp;
    if (first >= offers_per_block) return;
    const Candidate* own = candidates + team.rank * offers_per_block + first;
    const Candidate mine = own[lane_id() % per_warp];

    bool held[per_warp] = {};
#pragma unroll 4
    for (int turn = 0; turn < (team_offers + 31) / 32; ++turn) {
      const Candidate other = candidates[min(turn * 32 + lane_id(), team_offers - 1)];
#pragma unroll
      for (int i = 0; i < per_warp; ++i) held[i] |= other.holds_back(own[i]);
    }
    unsigned held_back = 0;
#pragma unroll
    for (int i = 0; i < per_warp; ++i) held_back |= __any_sync(whole_warp, held[i]) ? 1u << i : 0;

    if (lane_id() >= per_warp) return;
    int verdict =
        held_back >> lane_id() & 1 ? needs_another_round : accepted | (mine.is_last ? needs_another_round : 0);
    if (!(mine.key > cutoff)) verdict = 0;
    report(first + lane_id(), mine, verdict);
    if (verdict & accepted) holder.retire(mine.key.index());
  }

  __device__ void collect(const Candidate& candidate) {
    const int place = atomicAdd(&shared.picks_made, 1);
    shared.picks[place - logged].point = candidate.point;
    if (team.rank == 0) log[place] = candidate.key;
    lowest_pick = ~higher(~lowest_pick, ~candidate.key);
  }

  // Fills shared.picks, and says whether any point above the cutoff may be left.
  __device__ bool pick(Shortlist* lists) {
    holder.offer(shared.offers + warp_id() * offers_per_warp);
    __syncthreads();
    shortlist(lists[team.rank]);
    team.template share<0>(lists);

    const Candidate* candidates = reinterpret_cast<const Candidate*>(lists);
    int seen = 0;
    const auto follow = [&](int, const Candidate& candidate, int verdict) {
      if (verdict & accepted) collect(candidate);
      seen |= verdict;
    };
    if constexpr (blocks_per_cloud == 1) {
      judge(candidates, follow);
    } else {
      judge(candidates,
            [&](int place, const Candidate&, int verdict) { shared.verdicts[team.rank].of[place] = verdict; });
      team.template share<1>(shared.verdicts);
#pragma unroll
      for (int first = 0; first < team_offers; first += block_size) {
        const unsigned i = first + threadIdx.x;
        if (i < team_offers)
          follow(i, Candidate(candidates[i]), shared.verdicts[i / offers_per_block].of[i % offers_per_block]);
      }
    }
    return __syncthreads_or(seen & needs_another_round);
  }

  __device__ void sample(const Cloud& cloud) {
    if (team.rank == 0) cloud.write_ends();
    if (cloud.wanted() <= 1) return;
    const Point start = Point::from(cloud[cloud.start]);
    holder.load(cloud);
    for (int i = threadIdx.x; i < team_offers; i += block_size) shared.picks[i].point = start;
    if (threadIdx.x == 0) shared.picks_made = 0;
    __syncthreads();

    bool has_enough = false;
    for (int round = 0, fresh = 1;; ++round) {
      holder.apply(shared.picks, fresh);
      const bool goes_on = pick(shared.lists[blocks_per_cloud > 1 ? round % 2 : 0]);
      fresh = shared.picks_made - logged;
      logged += fresh;
      if (!goes_on) break;
      // With enough picks made, only points above the lowest of them can still claim a place. They were all listed
      // in the round that accepted it, so there are fewer than team_offers.
      if (!has_enough && 1 + logged >= cloud.wanted()) {
        has_enough = true;
        cutoff = ~block_highest(~lowest_pick, shared.scratch);
      }
    }
    team.sync();
    write_in_order(cloud, log, logged, team.rank, shared.stretches);
  }
};

template <class Team, class Holder>
__device__ void sample_in_rounds(const Batch& batch, int cloud, Key* logs, Team& team, Holder& holder) {
  Key* log = logs + size_t(cloud) * (batch.samples + 2 * team_offers);
  Rounds<Team, Holder>{team, holder, rounds_shared<Holder>(), log}.sample(batch[cloud]);
}
