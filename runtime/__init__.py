"""Running a model: backends behind one contract, engines, and a predictor. Only the torch backend imports torch."""
