"""Differentially private survival analysis on a SQL registry."""
