// A layer that no family has: scores squashed by s / sqrt(1 + s^2 / 9), no RoPE, and an ungated
// MLP whose activation is x + sin(x)^2.

!hidden = tensor<?x48xf32>
!column = tensor<?x1xf32>
!heads = tensor<?x3x16xf32>
!byHead = tensor<3x?x16xf32>
!scores = tensor<3x?x?xf32>
!perQuery = tensor<3x?x1xf32>
!wide = tensor<?x80xf32>
!square = tensor<48x48xbf16>

func.func @forward(%ids: tensor<?xi32>) -> tensor<?x90xf32> {
  %embedding = llm.weight "embedding" : tensor<90x48xbf16>
  %x = llm.gather %embedding, %ids : (tensor<90x48xbf16>, tensor<?xi32>) -> !hidden

  %squares = arith.mulf %x, %x : !hidden
  %sum = llm.reduce %squares by sum : !hidden to !column
  %width = llm.splat 48.0 : !column
  %mean = arith.divf %sum, %width : !column
  %epsilon = llm.splat 1.0e-5 : !column
  %padded = arith.addf %mean, %epsilon : !column
  %factor = math.rsqrt %padded : !column
  %factors = llm.broadcast %factor : !column to !hidden
  %unit = arith.mulf %x, %factors : !hidden
  %gain = llm.weight "gain" : tensor<48xf32>
  %gains = llm.broadcast %gain : tensor<48xf32> to !hidden
  %normed = arith.mulf %unit, %gains : !hidden

  %wq = llm.weight "q" : !square
  %wk = llm.weight "k" : !square
  %wv = llm.weight "v" : !square
  %qFlat = llm.matmul %normed, %wq : (!hidden, !square) -> !hidden
  %kFlat = llm.matmul %normed, %wk : (!hidden, !square) -> !hidden
  %vFlat = llm.matmul %normed, %wv : (!hidden, !square) -> !hidden
  %q = llm.reshape %qFlat : !hidden to !heads
  %k = llm.reshape %kFlat : !hidden to !heads
  %v = llm.reshape %vFlat : !hidden to !heads
  %keys = llm.kv_append %k to 0 : !heads
  %values = llm.kv_append %v to 1 : !heads
  %qT = llm.transpose %q [1, 0, 2] : !heads to !byHead
  %kT = llm.transpose %keys [1, 0, 2] : !heads to !byHead
  %vT = llm.transpose %values [1, 2, 0] : !heads to tensor<3x16x?xf32>

  %raw = llm.matmul %qT, %kT : (!byHead, !byHead) -> !scores
  %rawSquared = arith.mulf %raw, %raw : !scores
  %nine = llm.splat 9.0 : !scores
  %ratio = arith.divf %rawSquared, %nine : !scores
  %one = llm.splat 1.0 : !scores
  %radicand = arith.addf %ratio, %one : !scores
  %damping = math.rsqrt %radicand : !scores
  %squashed = arith.mulf %raw, %damping : !scores

  %masked = llm.mask %squashed : !scores
  %top = llm.reduce %masked by max : !scores to !perQuery
  %tops = llm.broadcast %top : !perQuery to !scores
  %shifted = arith.subf %masked, %tops : !scores
  %powers = math.exp %shifted : !scores
  %total = llm.reduce %powers by sum : !scores to !perQuery
  %totals = llm.broadcast %total : !perQuery to !scores
  %shares = arith.divf %powers, %totals : !scores
  %mixed = llm.matmul %shares, %vT : (!scores, tensor<3x16x?xf32>) -> !byHead
  %mixedT = llm.transpose %mixed [1, 0, 2] : !byHead to !heads
  %mixedFlat = llm.reshape %mixedT : !heads to !hidden
  %wo = llm.weight "o" : !square
  %attended = llm.matmul %mixedFlat, %wo : (!hidden, !square) -> !hidden
  %y = arith.addf %x, %attended : !hidden

  %wup = llm.weight "up" : tensor<80x48xbf16>
  %up = llm.matmul %y, %wup : (!hidden, tensor<80x48xbf16>) -> !wide
  %sine = math.sin %up : !wide
  %ripple = arith.mulf %sine, %sine : !wide
  %activated = arith.addf %up, %ripple : !wide
  %wdown = llm.weight "down" : tensor<48x80xbf16>
  %down = llm.matmul %activated, %wdown : (!wide, tensor<48x80xbf16>) -> !hidden
  %z = arith.addf %y, %down : !hidden

  %head = llm.weight "head" : tensor<90x48xbf16>
  %logits = llm.matmul %z, %head : (!hidden, tensor<90x48xbf16>) -> tensor<?x90xf32>
  return %logits : tensor<?x90xf32>
}
