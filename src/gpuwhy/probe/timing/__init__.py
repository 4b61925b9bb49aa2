"""Finds the steps, and samples where their time goes."""
