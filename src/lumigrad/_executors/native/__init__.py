"""The executor that generates machine code through LLVM.

- `program` runs the passes, and `lowering` turns the graph into *steps*: kernel launches, checks,
  host calls, loops and branches. `arena` gives their buffers addresses.
- `kernels` and `elementwise` write each kernel's IR with `ir`. `compilation` and `linker` turn
  that into machine code.
- `table` encodes the steps as instructions for `runtime`, a small generated interpreter.
- `executable` is what Python calls.
"""
