// RUN: diecast-opt %s --convert-scalars-to-llvm --verify-diagnostics

llvm.func @remainder(%x: f32, %y: f32) -> f32 {
  // expected-error @+1 {{no kernel computes arith.remf of 'f32'; spell it with other functions}}
  %0 = arith.remf %x, %y : f32
  llvm.return %0 : f32
}
