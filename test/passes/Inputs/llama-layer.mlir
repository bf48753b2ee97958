// A one-layer Llama as the importer spells it: hidden size 64, four query heads and two KV heads of
// 16, 96 intermediate features, 101 tokens.

!hidden = tensor<?x64xf32>
!column = tensor<?x1xf32>
!q = tensor<?x4x16xf32>
!kv = tensor<?x2x16xf32>
!angles = tensor<?x1x16xf32>
!scores = tensor<4x?x?xf32>
!wide = tensor<?x96xf32>

func.func @forward(%ids: tensor<?xi32>) -> tensor<?x101xf32> {
  %embedding = llm.weight "embedding" : tensor<101x64xbf16>
  %x = llm.gather %embedding, %ids : (tensor<101x64xbf16>, tensor<?xi32>) -> !hidden

  %frequencies = arith.constant dense<[1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003,
                                       1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003]> : tensor<16xf32>
  %positions = llm.positions : tensor<?xf32>
  %p1 = llm.reshape %positions : tensor<?xf32> to tensor<?x1x1xf32>
  %p2 = llm.broadcast %p1 : tensor<?x1x1xf32> to !angles
  %f2 = llm.broadcast %frequencies : tensor<16xf32> to !angles
  %angles = arith.mulf %p2, %f2 : !angles
  %cos = math.cos %angles : !angles
  %sin = math.sin %angles : !angles
  %width = llm.splat 64.0 : !column
  %epsilon = llm.splat 1.0e-5 : !column

  // Norm.
  %a0 = arith.mulf %x, %x : !hidden
  %a1 = llm.reduce %a0 by sum : !hidden to !column
  %a2 = arith.divf %a1, %width : !column
  %a3 = arith.addf %a2, %epsilon : !column
  %a4 = math.rsqrt %a3 : !column
  %a5 = llm.broadcast %a4 : !column to !hidden
  %a6 = arith.mulf %x, %a5 : !hidden
  %gain1 = llm.weight "attention_norm" : tensor<64xf32>
  %a7 = llm.broadcast %gain1 : tensor<64xf32> to !hidden
  %a = arith.mulf %a6, %a7 : !hidden

  // Projections.
  %wq = llm.weight "q" : tensor<64x64xbf16>
  %wk = llm.weight "k" : tensor<32x64xbf16>
  %wv = llm.weight "v" : tensor<32x64xbf16>
  %q0 = llm.matmul %a, %wq : (!hidden, tensor<64x64xbf16>) -> !hidden
  %k0 = llm.matmul %a, %wk : (!hidden, tensor<32x64xbf16>) -> tensor<?x32xf32>
  %v0 = llm.matmul %a, %wv : (!hidden, tensor<32x64xbf16>) -> tensor<?x32xf32>
  %q1 = llm.reshape %q0 : !hidden to !q
  %k1 = llm.reshape %k0 : tensor<?x32xf32> to !kv
  %v1 = llm.reshape %v0 : tensor<?x32xf32> to !kv

  // RoPE.
  %qLow = llm.slice %q1 from 0 : !q to tensor<?x4x8xf32>
  %qHigh = llm.slice %q1 from 8 : !q to tensor<?x4x8xf32>
  %qMinus = arith.negf %qHigh : tensor<?x4x8xf32>
  %qTurned = llm.concat %qMinus, %qLow : (tensor<?x4x8xf32>, tensor<?x4x8xf32>) -> !q
  %qCos = llm.broadcast %cos : !angles to !q
  %qSin = llm.broadcast %sin : !angles to !q
  %q2 = arith.mulf %q1, %qCos : !q
  %q3 = arith.mulf %qTurned, %qSin : !q
  %q = arith.addf %q2, %q3 : !q
  %kLow = llm.slice %k1 from 0 : !kv to tensor<?x2x8xf32>
  %kHigh = llm.slice %k1 from 8 : !kv to tensor<?x2x8xf32>
  %kMinus = arith.negf %kHigh : tensor<?x2x8xf32>
  %kTurned = llm.concat %kMinus, %kLow : (tensor<?x2x8xf32>, tensor<?x2x8xf32>) -> !kv
  %kCos = llm.broadcast %cos : !angles to !kv
  %kSin = llm.broadcast %sin : !angles to !kv
  %k2 = arith.mulf %k1, %kCos : !kv
  %k3 = arith.mulf %kTurned, %kSin : !kv
  %k = arith.addf %k2, %k3 : !kv

  // Attention.
  %keys = llm.kv_append %k to 0 : !kv
  %values = llm.kv_append %v1 to 1 : !kv
  %qT = llm.transpose %q [1, 0, 2] : !q to tensor<4x?x16xf32>
  %kT = llm.transpose %keys [1, 0, 2] : !kv to tensor<2x?x16xf32>
  %vT = llm.transpose %values [1, 2, 0] : !kv to tensor<2x16x?xf32>
  %kAll = llm.repeat %kT : tensor<2x?x16xf32> to tensor<4x?x16xf32>
  %vAll = llm.repeat %vT : tensor<2x16x?xf32> to tensor<4x16x?xf32>
  %s0 = llm.matmul %qT, %kAll : (tensor<4x?x16xf32>, tensor<4x?x16xf32>) -> !scores
  %scale = llm.splat 0.25 : !scores
  %s1 = arith.mulf %s0, %scale : !scores
  %s2 = llm.mask %s1 : !scores
  %s3 = llm.reduce %s2 by max : !scores to tensor<4x?x1xf32>
  %s4 = llm.broadcast %s3 : tensor<4x?x1xf32> to !scores
  %s5 = arith.subf %s2, %s4 : !scores
  %s6 = math.exp %s5 : !scores
  %s7 = llm.reduce %s6 by sum : !scores to tensor<4x?x1xf32>
  %s8 = llm.broadcast %s7 : tensor<4x?x1xf32> to !scores
  %s = arith.divf %s6, %s8 : !scores
  %o0 = llm.matmul %s, %vAll : (!scores, tensor<4x16x?xf32>) -> tensor<4x?x16xf32>
  %o1 = llm.transpose %o0 [1, 0, 2] : tensor<4x?x16xf32> to !q
  %o2 = llm.reshape %o1 : !q to !hidden
  %wo = llm.weight "o" : tensor<64x64xbf16>
  %o = llm.matmul %o2, %wo : (!hidden, tensor<64x64xbf16>) -> !hidden
  %y = arith.addf %x, %o : !hidden

  // Norm.
  %b0 = arith.mulf %y, %y : !hidden
  %b1 = llm.reduce %b0 by sum : !hidden to !column
  %b2 = arith.divf %b1, %width : !column
  %b3 = arith.addf %b2, %epsilon : !column
  %b4 = math.rsqrt %b3 : !column
  %b5 = llm.broadcast %b4 : !column to !hidden
  %b6 = arith.mulf %y, %b5 : !hidden
  %gain2 = llm.weight "mlp_norm" : tensor<64xf32>
  %b7 = llm.broadcast %gain2 : tensor<64xf32> to !hidden
  %b = arith.mulf %b6, %b7 : !hidden

  // SwiGLU.
  %wgate = llm.weight "gate" : tensor<96x64xbf16>
  %wup = llm.weight "up" : tensor<96x64xbf16>
  %wdown = llm.weight "down" : tensor<64x96xbf16>
  %gate = llm.matmul %b, %wgate : (!hidden, tensor<96x64xbf16>) -> !wide
  %up = llm.matmul %b, %wup : (!hidden, tensor<96x64xbf16>) -> !wide
  %one = llm.splat 1.0 : !wide
  %g0 = arith.negf %gate : !wide
  %g1 = math.exp %g0 : !wide
  %g2 = arith.addf %g1, %one : !wide
  %g3 = arith.divf %gate, %g2 : !wide
  %g = arith.mulf %g3, %up : !wide
  %down = llm.matmul %g, %wdown : (!wide, tensor<64x96xbf16>) -> !hidden
  %z = arith.addf %y, %down : !hidden

  // Norm and tied head.
  %c0 = arith.mulf %z, %z : !hidden
  %c1 = llm.reduce %c0 by sum : !hidden to !column
  %c2 = arith.divf %c1, %width : !column
  %c3 = arith.addf %c2, %epsilon : !column
  %c4 = math.rsqrt %c3 : !column
  %c5 = llm.broadcast %c4 : !column to !hidden
  %c6 = arith.mulf %z, %c5 : !hidden
  %gain3 = llm.weight "final_norm" : tensor<64xf32>
  %c7 = llm.broadcast %gain3 : tensor<64xf32> to !hidden
  %c = arith.mulf %c6, %c7 : !hidden
  %logits = llm.matmul %c, %embedding : (!hidden, tensor<101x64xbf16>) -> tensor<?x101xf32>
  return %logits : tensor<?x101xf32>
}
