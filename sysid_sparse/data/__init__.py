"""Records of plant signals: reading them from logs, resampling and inspection."""
