"""The executor that emits machine code through LLVM."""
