"""Turns Python arithmetic into machine code, for the physics, a task's step and the learner.

trace         symbolic scalars, which record the arithmetic done on them as a `Program`
torch_trace   follows torch code, and gives each element of its tensors as such a scalar
llvm_ir, cpu  lower a program to LLVM IR with one environment per SIMD lane; compile it, and run it on threads
cuda_c, cuda  lower it to CUDA C with one environment per thread; compile it with `nvrtc`, and launch it
mlp_ir, mlp   lower ReLU networks and a traced loss to LLVM IR; run that on torch's tensors
cache         keeps what was compiled on disk
"""
