"""From files to the model's input: sources give bytes, products give named bands, and preprocessing gives pixels."""
