"""Forecasts of many series at many horizons: their frames, their errors and their record."""
