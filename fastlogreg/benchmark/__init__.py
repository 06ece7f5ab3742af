"""Races fastlogreg against its peers, for `fastlogreg bench` and the suites in bench/."""
