// c = a @ b.T through CUTLASS's device API for Hopper. The tensor cores limit it, so what is tuned is how they are kept
// fed: the tile that a block computes, the cluster that shares its loads, and whether consumers share a tile or take turns.
#include <cutlass/cutlass.h>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>

using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;
using Element = cutlass::bfloat16_t;
constexpr int per_vector = 16 / sizeof(Element);

template <int... Sizes> using Extents = cute::Shape<cute::Int<Sizes>...>;

struct Cooperative {
  using Loop = cutlass::gemm::KernelTmaWarpSpecializedCooperative;
  using Store = cutlass::epilogue::TmaWarpSpecializedCooperative;
};

struct Pingpong {
  using Loop = cutlass::gemm::KernelTmaWarpSpecializedPingpong;
  using Store = cutlass::epilogue::TmaWarpSpecialized;
};

template <class Tile, class Cluster, class Schedule> struct Design {
  using Arch = cutlass::arch::Sm90;
  using Cores = cutlass::arch::OpClassTensorOp;

  // There is no matrix to add, so the epilogue loads nothing.
  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      Arch, Cores, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float, void, RowMajor, per_vector,
      Element, RowMajor, per_vector, typename Schedule::Store>::CollectiveOp;

  // The pipeline gets as many stages as fit beside the epilogue's shared memory.
  using Stages = cutlass::gemm::collective::StageCountAutoCarveout<int(sizeof(typename Epilogue::SharedStorage))>;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      Arch, Cores, Element, RowMajor, per_vector, Element, ColumnMajor, per_vector, float, Tile, Cluster, Stages,
      typename Schedule::Loop>::CollectiveOp;

  using Kernel = cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int>, Mainloop, Epilogue>;
  using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;
};

template <class Tile, class Cluster, class Schedule>
cutlass::Status run_gemm(const Element* a, const Element* b, Element* c, int m, int n, int k, int sm_count, int swizzle,
                         cudaStream_t stream) {
  using Gemm = typename Design<Tile, Cluster, Schedule>::Gemm;
  const auto rows_of = [](int64_t length) { return cute::make_stride(length, cute::_1{}, int64_t(0)); };
  typename Gemm::Arguments arguments{
      cutlass::gemm::GemmUniversalMode::kGemm, {m, n, k}, {a, rows_of(k), b, rows_of(k)}, {{}, nullptr, {}, c, rows_of(n)}};
  arguments.hw_info.sm_count = sm_count;
  arguments.scheduler.max_swizzle_size = swizzle;
  const cutlass::Status status = Gemm::can_implement(arguments);
  return status == cutlass::Status::kSuccess ? Gemm().run(arguments, nullptr, stream) : status;
}
