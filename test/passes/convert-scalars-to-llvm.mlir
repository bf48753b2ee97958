// There is no maths library to call.
// RUN: diecast-opt %s --convert-scalars-to-llvm | FileCheck %s --implicit-check-not=llvm.call \
// RUN:   --implicit-check-not='{{(arith|math|scf)\.}}' --implicit-check-not=llvm.fdiv \
// RUN:   --implicit-check-not='llvm.intr.{{exp|log|pow|sin|cos|tan}}'

// CHECK-LABEL: @exp
// CHECK: %[[LOG2E:.*]] = llvm.mlir.constant(1.44269{{.*}})
// CHECK: %[[POWER:.*]] = llvm.fmul %arg0, %[[LOG2E]]
// CHECK: ex2.approx{{.*}} %[[POWER]]
llvm.func @exp(%x: f32) -> f32 {
  %0 = math.exp %x : f32
  llvm.return %0 : f32
}

// Whole turns come off in two parts.
// CHECK-LABEL: @sine
// CHECK: llvm.intr.roundeven
// CHECK: llvm.intr.fma
// CHECK: %[[REST:.*]] = llvm.intr.fma
// CHECK: sin.approx{{.*}} %[[REST]]
llvm.func @sine(%x: f32) -> f32 {
  %0 = math.sin %x : f32
  llvm.return %0 : f32
}

// CHECK-LABEL: @quotient
// CHECK: %[[INVERSE:.*]] = {{.*}}rcp.approx{{.*}} %arg1
// CHECK: llvm.fmul %arg0, %[[INVERSE]]
llvm.func @quotient(%x: f32, %y: f32) -> f32 {
  %0 = arith.divf %x, %y : f32
  llvm.return %0 : f32
}

// CHECK-LABEL: @functionsWithNoInstruction
llvm.func @functionsWithNoInstruction(%x: f32) -> f32 {
  %0 = math.tanh %x : f32
  %1 = math.erf %0 : f32
  %2 = math.log %1 : f32
  %3 = math.log1p %2 : f32
  %4 = math.expm1 %3 : f32
  %5 = math.atan %4 : f32
  %6 = math.sinh %5 : f32
  %7 = math.cosh %6 : f32
  %8 = math.tan %7 : f32
  llvm.return %8 : f32
}

// CHECK-LABEL: @loop
// CHECK: llvm.cond_br
// CHECK: llvm.fadd
llvm.func @loop(%x: f32, %first: i32, %end: i32, %step: i32) -> f32 {
  %0 = scf.for %i = %first to %end step %step iter_args(%sum = %x) -> f32 : i32 {
    %next = arith.addf %sum, %x : f32
    scf.yield %next : f32
  }
  llvm.return %0 : f32
}
