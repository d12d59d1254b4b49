"""The assembler's stages: wait for late spans (`holding`), find the run (`joining`), emit each step once (`run`)."""
