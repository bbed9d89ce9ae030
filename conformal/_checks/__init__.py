"""The contract that every calibrator must keep."""
