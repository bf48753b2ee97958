// One warpgroup multiplies one tile, with CuTe's layouts, descriptors and register fragments.
// They reach the forms of `wgmma` that Triton never picks.
// CuTe has the widths that are no power of two, or three times one, only on request.
#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED
#include <cute/tensor.hpp>

using namespace cute;
using GMMA::Major;

template <typename Element, typename Atom, int Rows, int Depth>
__device__ auto stage(const void *rowMajor, Element *memory) {
  auto tile = make_tensor(make_smem_ptr(memory), tile_to_shape(Atom{}, Shape<C<Rows>, C<Depth>>{}));
#pragma unroll 1
  for (int index = threadIdx.x; index < Rows * Depth; index += 128)
    tile(index / Depth, index % Depth) = static_cast<const Element *>(rowMajor)[index];
  return tile;
}

// c[64, N] = a[64, K] times the transpose of b[N, K], all row-major. An AtomA of void keeps A in
// registers.
template <typename Operation, typename AtomA, typename AtomB>
__device__ void multiply(const void *a, const void *b, float *c) {
  using Traits = MMA_Traits<Operation>;
  using A = typename Traits::ValTypeA;
  using B = typename Traits::ValTypeB;
  constexpr int N = size<1>(typename Traits::Shape_MNK{}), K = 128 / sizeof(A);
  extern __shared__ __align__(1024) char memory[];
  auto mma = make_tiled_mma(Operation{});
  auto own = mma.get_slice(threadIdx.x);

  auto right = own.partition_fragment_B(stage<B, AtomB, N, K>(b, (B *)(memory + 64 * 128)));
  auto left = [&] {
    if constexpr (is_void_v<AtomA>) {
      auto whole = make_tensor(make_gmem_ptr((const A *)a), Shape<_64, C<K>>{}, LayoutRight{});
      auto held = own.partition_fragment_A(whole);
      copy(own.partition_A(whole), held);
      warpgroup_fence_operand(held);
      return held;
    } else {
      return own.partition_fragment_A(stage<A, AtomA, 64, K>(a, (A *)memory));
    }
  }();
  auto out = own.partition_C(make_tensor(make_gmem_ptr(c), Shape<_64, C<N>>{}, LayoutRight{}));
  auto sums = own.make_fragment_C(out);
  clear(sums);
  tma_store_fence();
  __syncthreads();

  warpgroup_fence_operand(sums);
  warpgroup_arrive();
  gemm(mma, left, right, sums);
  warpgroup_commit_batch();
  warpgroup_wait<0>();
  warpgroup_fence_operand(sums);
  copy(sums, out);
}

#define TILE(name, ...)                                                                            \
  extern "C" __global__ void name(const void *a, const void *b, float *c) {                        \
    multiply<__VA_ARGS__>(a, b, c);                                                                \
  }

using namespace SM90::GMMA;
using BF16 = bfloat16_t;
using F8 = float_e4m3_t;

TILE(plain_n8, MMA_64x8x16_F32BF16BF16_SS<Major::K, Major::K>, Layout_K_INTER_Atom<BF16>,
     Layout_K_INTER_Atom<BF16>)
TILE(plain_transposed_n96, MMA_64x96x16_F32BF16BF16_SS<Major::MN, Major::MN>,
     Layout_MN_INTER_Atom<BF16>, Layout_MN_INTER_Atom<BF16>)
TILE(narrow_swizzles_n64, MMA_64x64x16_F32F16F16_SS<Major::MN, Major::MN>,
     Layout_MN_SW32_Atom<half_t>, Layout_MN_SW64_Atom<half_t>)
TILE(negated_n32, MMA_64x32x16_F32BF16BF16_SS<Major::MN, Major::K, ScaleIn::Neg>,
     Layout_MN_SW128_Atom<BF16>, Layout_K_SW32_Atom<BF16>)
TILE(registers_n160, MMA_64x160x16_F32BF16BF16_RS<Major::K, Major::K>, void,
     Layout_K_SW128_Atom<BF16>)
TILE(registers_n192, MMA_64x192x16_F32BF16BF16_RS<Major::K, Major::MN>, void,
     Layout_MN_SW128_Atom<BF16>)
TILE(fp8_plain_n16, MMA_64x16x32_F32E4M3E4M3_SS_TN<>, Layout_K_INTER_Atom<F8>,
     Layout_K_INTER_Atom<F8>)
TILE(fp8_swizzled_n256, MMA_64x256x32_F32E4M3E4M3_SS_TN<>, Layout_K_SW128_Atom<F8>,
     Layout_K_SW128_Atom<F8>)
TILE(fp8_registers_n32, MMA_64x32x32_F32E5M2E4M3_RS_TN<>, void, Layout_K_SW128_Atom<F8>)
TILE(fp8_registers_n128, MMA_64x128x32_F32E4M3E4M3_RS_TN<>, void, Layout_K_SW128_Atom<F8>)
TILE(fp8_registers_n160, MMA_64x160x32_F32E4M3E4M3_RS_TN<>, void, Layout_K_SW128_Atom<F8>)
