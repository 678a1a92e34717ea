"""What every stage uses: ragged arrays, the names of tensors, the kernel compiler and the wording of errors."""
