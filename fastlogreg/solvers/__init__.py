"""Minimisers of an `Objective`. None of them sees X."""
