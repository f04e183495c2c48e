"""Edited copies of a model: tempered, weighted, or with another log density."""
