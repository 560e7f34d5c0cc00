"""What a log shows before the search: outliers, dead times and feedback."""
