"""`identify`: a search over families of model structures, ranked by expected simulation error."""
