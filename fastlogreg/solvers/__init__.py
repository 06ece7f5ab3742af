"""Minimisers of an `Objective`. They reach X only through a `Source`."""
