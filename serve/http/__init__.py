"""`maf-serve`: one model behind HTTP. A request is read within limits, batched with others, and answered."""
