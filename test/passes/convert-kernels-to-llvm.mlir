// RUN: diecast-opt %s --convert-kernels-to-llvm \
// RUN:   | FileCheck %s --implicit-check-not='{{ (arith|math|scf|vector)\.}}' --implicit-check-not=llvm.call

// An artifact has no maths library, so the exponential is a polynomial on the vector.
// CHECK-LABEL: llvm.func @exponential
// CHECK-NOT: llvm.intr.exp
// CHECK: llvm.intr.fma({{.*}}) : (vector<16xf32>
// CHECK-NOT: llvm.intr.exp
func.func @exponential(%x: vector<16xf32>) -> vector<16xf32> {
  %0 = math.exp %x : vector<16xf32>
  return %0 : vector<16xf32>
}

// Approximate reciprocals differ between makers of processors, so none is used.
// CHECK-LABEL: llvm.func @reciprocalRoot
// CHECK: %[[ROOT:.*]] = llvm.intr.sqrt
// CHECK: llvm.fdiv %{{.*}}, %[[ROOT]]
func.func @reciprocalRoot(%x: f32) -> f32 {
  %0 = math.rsqrt %x : f32
  return %0 : f32
}

// CHECK-LABEL: llvm.func @loop
// CHECK: llvm.cond_br
// CHECK: llvm.intr.vector.reduce.fadd
func.func @loop(%count: i32, %x: vector<16xf32>) -> f32 {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %0 = scf.for %i = %zero to %count step %one iter_args(%sum = %x) -> vector<16xf32> : i32 {
    %next = arith.addf %sum, %x : vector<16xf32>
    scf.yield %next : vector<16xf32>
  }
  %1 = vector.reduction <add>, %0 : vector<16xf32> into f32
  return %1 : f32
}
