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
  ListedPoint point;
  int is_last;  // of its warp's or block's list: unlisted points may lie anywhere below it, so nothing lower is safe

  __device__ bool holds_back(const Candidate& other) const {
    return (key > other.key) & ((is_last != 0) | (squared_distance(point, other.point) < real_of(key.distance)));
  }
};

struct alignas(16) Shortlist {
  Candidate candidates[offers_per_block];
};
static_assert(sizeof(Shortlist) == offers_per_block * sizeof(Candidate), "the team's lists are read as one array");

enum Verdict : unsigned char { accepted = 1, needs_another_round = 2 };

struct alignas(16) Verdicts {
  unsigned char of[offers_per_block];

  __device__ unsigned four_from(unsigned place) const { return *reinterpret_cast<const unsigned*>(of + place); }
};

struct Progress {
  int picks;
  bool goes_on;  // some point above the cutoff may be left
};

template <class Holder>
struct RoundsShared {
  Shortlist lists[2][blocks_per_cloud];  // a fast block sends its next list while a slow one still reads the last
  Verdicts verdicts[blocks_per_cloud];
  Pick picks[team_offers];
  Key offers[warps * offers_per_warp];
  Key scratch[warps];
  Range stretches[block_size];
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
    const ListedPoint point = holder.point(key.index());
    int place = 0;
#pragma unroll
    for (int first = 0; first < offers; first += lanes)
      if (first + lanes <= offers || first + part < offers) place += shared.offers[first + part] > key;
    place = sum_over_lanes<lanes>(place);
    if (part == 0 && offer < offers_per_warp && place < offers_per_block)
      list.candidates[place] = {key, point, offer == offers_per_warp - 1 || place == offers_per_block - 1};
  }

  // A bit for each of a few candidates that another holds back. Each lane measures against some of the team's.
  template <int count>
  __device__ static unsigned held_back_in_warp(const Candidate* candidates, const Candidate* own) {
    unsigned held_back = 0;
#pragma unroll(count <= 2 ? 4 : 2)
    for (int turn = 0; turn < (team_offers + 31) / 32; ++turn) {
      const Candidate other = candidates[min(turn * 32 + lane_id(), team_offers - 1)];
#pragma unroll
      for (int i = 0; i < count; ++i)
        if (other.holds_back(own[i])) held_back |= 1u << i;
    }
    return warp_or(held_back);
  }

  // The same for all the block's candidates, where a distance is so much work that a whole warp shares each.
  __device__ static unsigned held_back_in_block(const Candidate* candidates, const Candidate* own) {
    Key last = Key::lowest();
    for (int other = lane_id(); other < team_offers; other += warp_lanes)
      if (candidates[other].is_last && candidates[other].key > last) last = candidates[other].key;
    last = warp_highest(last);

    unsigned held_back = ~0u;
    for (int i = 0; i < offers_per_block && !(last > own[i].key); ++i) {
      bool is_reached = false;
      for (int first = warp_id(); first < team_offers; first += block_size) {
        const int other = first + lane_id() * warps;
        unsigned higher = __ballot_sync(whole_warp, other < team_offers && candidates[other].key > own[i].key);
        for (; higher && !is_reached; higher &= higher - 1) {
          const Candidate& above = candidates[first + (__ffs(higher) - 1) * warps];
          is_reached = least_squared_distance(above.point, own[i].point) < real_of(above.key.distance);
        }
      }
      if (!__syncthreads_or(is_reached)) held_back ^= 1u << i;
    }
    return held_back;
  }

  // Each warp gives the verdicts on a few of the block's candidates.
  __device__ void judge(const Candidate* candidates) const {
    constexpr int per_warp = (offers_per_block + warps - 1) / warps;
    static_assert(offers_per_block % per_warp == 0 && offers_per_block <= 32);
    const Candidate* own = candidates + team.rank * offers_per_block;
    const int first = warp_id() * per_warp;
    unsigned held_back = 0;
    if constexpr (lists_addresses) held_back = held_back_in_block(candidates, own) >> first % 32;
    if (first >= offers_per_block) return;
    const Candidate mine = own[first + lane_id() % per_warp];
    if constexpr (!lists_addresses) held_back = held_back_in_warp<per_warp>(candidates, own + first);

    if (lane_id() >= per_warp) return;
    int verdict =
        held_back >> lane_id() & 1 ? needs_another_round : accepted | (mine.is_last ? needs_another_round : 0);
    if (!(mine.key > cutoff)) verdict = 0;
    shared.verdicts[team.rank].of[first + lane_id()] = verdict;
    if (verdict & accepted) holder.retire(mine.key.index());
  }

  // Each warp moves a run of the team's candidates to the picks, and first counts those accepted before its run.
  __device__ Progress collect(const Candidate* candidates) {
    constexpr unsigned turns = (team_offers + block_size - 1) / block_size, in_each_byte = 0x01010101;
    const unsigned run = warp_id() * turns * 32;
    int before = 0, total = 0;
    unsigned seen = 0;
#pragma unroll
    for (unsigned first = 0; first < team_offers; first += 4 * 32) {
      const unsigned place = first + 4 * lane_id();
      const unsigned four =
          place < team_offers ? shared.verdicts[place / offers_per_block].four_from(place % offers_per_block) : 0;
      const int count = __popc(four & accepted * in_each_byte);
      seen |= four, total += count, before += place < run ? count : 0;
    }
    int next = sum_over_lanes(before);
    const Progress progress{sum_over_lanes(total),
                            __any_sync(whole_warp, seen & needs_another_round * in_each_byte) != 0};

#pragma unroll
    for (unsigned turn = 0; turn < turns; ++turn) {
      const unsigned place = run + turn * 32 + lane_id(), safe = min(place, team_offers - 1u);
      const Candidate candidate = candidates[safe];
      const bool is_pick =
          place == safe && shared.verdicts[safe / offers_per_block].of[safe % offers_per_block] & accepted;
      const unsigned pickers = __ballot_sync(whole_warp, is_pick);
      const int pick = next + __popc(pickers & ((1u << lane_id()) - 1));
      next += __popc(pickers);
      if (!is_pick) continue;
      shared.picks[pick].point = candidate.point;
      if (team.rank == 0) log[logged + pick] = candidate.key;
      if (lowest_pick > candidate.key) lowest_pick = candidate.key;
    }
    return progress;
  }

  __device__ Progress pick(Shortlist* lists) {
    const Candidate* candidates = reinterpret_cast<const Candidate*>(lists);
    holder.offer(shared.offers + warp_id() * offers_per_warp);
    __syncthreads();
    shortlist(lists[team.rank]);
    team.template share<0>(lists);
    judge(candidates);
    team.template share<1>(shared.verdicts);
    const Progress progress = collect(candidates);
    __syncthreads();
    return progress;
  }

  __device__ void sample(const Cloud& cloud) {
    if (team.rank == 0) cloud.write_ends();
    if (cloud.wanted() <= 1) return;
    const ListedPoint start = ListedPoint::from(cloud[cloud.start]);
    holder.load(cloud);
    for (int i = threadIdx.x; i < team_offers; i += block_size) shared.picks[i].point = start;
    __syncthreads();

    bool has_enough = false;
    Progress progress{1, true};
    for (int round = 0; progress.goes_on; ++round) {
      holder.apply(shared.picks, progress.picks);
      progress = pick(shared.lists[blocks_per_cloud > 1 ? round % 2 : 0]);
      logged += progress.picks;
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
