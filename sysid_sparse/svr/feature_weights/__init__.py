"""Feature weights: HSIC Lasso, grey correlation and MIC."""
